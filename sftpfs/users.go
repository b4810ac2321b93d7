package sftpfs

import (
	"cmp"
	"os/user"
	"strconv"

	"golang.org/x/sys/unix"
)

const maxCachedNames = 1024

// ownerNames spares a listing a pass over the user database for each file.
type ownerNames struct{ users, groups nameCache }

type nameCache map[uint32]string

// name returns what lookup calls id, or else the number.
func (c *nameCache) name(id uint32, lookup func(uint32) string) string {
	name, ok := (*c)[id]
	if !ok {
		if *c == nil || len(*c) >= maxCachedNames {
			*c = nameCache{}
		}
		name = cmp.Or(lookup(id), decimal(id))
		(*c)[id] = name
	}
	return name
}

func decimal(id uint32) string { return strconv.FormatUint(uint64(id), 10) }

// userName returns "" if the user is unknown or the image has no user database.
func userName(uid uint32) string {
	u, err := user.LookupId(decimal(uid))
	if err != nil {
		return ""
	}
	return u.Username
}

func groupName(gid uint32) string {
	g, err := user.LookupGroupId(decimal(gid))
	if err != nil {
		return ""
	}
	return g.Name
}

// homeOf returns a user's home directory. The empty name means the session's own user.
func homeOf(name string) (string, error) {
	if name == "" {
		if u, err := user.Current(); err == nil {
			return u.HomeDir, nil
		}
		return unix.Getwd() // a session starts at home
	}
	u, err := user.Lookup(name)
	if err != nil {
		return "", err
	}
	return u.HomeDir, nil
}

func (s *session) homeDirectory(r *request) error {
	name := r.name()
	if r.err != nil {
		return r.err
	}
	home, err := homeOf(name)
	if err != nil {
		return s.reply(r, statusFailure)
	}
	return s.replyPath(r, home)
}

func (s *session) usersGroupsByID(r *request) error {
	lists := [...]fields{{rest: r.bytes()}, {rest: r.bytes()}}
	if r.err != nil {
		return r.err
	}
	b := s.conn.begin(fxpExtendedReply, r.id)
	for i, lookup := range [...]func(uint32) string{userName, groupName} {
		ids, start := &lists[i], len(b)
		b = appendUint32(b, 0)
		for len(ids.rest) > 0 {
			id := ids.uint32()
			if ids.err != nil {
				return ids.err
			}
			if b = appendString(b, lookup(id)); len(b) > maxPacket {
				return s.reply(r, statusFailure)
			}
		}
		setLength(b[start:])
	}
	return s.conn.send(b)
}
