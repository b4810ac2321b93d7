// Package sftpfs serves SFTP version 3 on the process's own file system, with the results and the
// order of effects of OpenSSH's sftp-server.
//
// A session takes one request at a time. Requests on names go to pkg/sftp's request server (see
// library). The session answers those that the library would get wrong: it has no descriptors
// behind its handles, drops access times and mkdir's mode, and knows only three extensions.
package sftpfs

import (
	"errors"
	"fmt"
	"io"
)

// Serve answers the requests on in until it ends, using the process's credentials, working
// directory and umask. It returns nil on an EOF between packets, after every reply is written.
// A malformed packet ends the session with an error, after the replies to the packets before it.
//
// Serve closes neither in nor out. It reads nothing while a write to out is blocked.
// It tells watcher of each change, one call at a time.
func Serve(in io.Reader, out io.Writer, watcher Watcher) error {
	s := &session{conn: newConn(in, out), handles: handleTable{limit: handleLimit()}, watcher: watcher}
	s.library.handlers.watcher = watcher
	defer s.handles.closeAll()
	defer s.library.close()

	err := s.run()
	if flushErr := s.conn.flush(); err == nil {
		err = flushErr
	}
	if err != nil {
		return fmt.Errorf("sftp: %w", err)
	}
	return nil
}

// session is the state of one client. Only Serve's goroutine uses it.
type session struct {
	conn    *conn
	library library
	handles handleTable
	owners  ownerNames
	watcher Watcher

	greeted bool
	version uint32 // the client's
}

func (s *session) run() error {
	var r request // one for the session, so that a request allocates nothing
	for {
		packet, err := s.conn.next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		r = request{packet: packet, fields: fields{rest: packet[lengthSize:]}}
		if err := s.dispatch(&r); err != nil {
			return fmt.Errorf("request of type %d: %w", packet[lengthSize], err)
		}
	}
}

// dispatch carries out one request and queues its reply. An error ends the session.
func (s *session) dispatch(r *request) error {
	kind := r.take(1)[0]
	if kind == fxpInit {
		return s.greet(r)
	}
	if !s.greeted {
		return errors.New("the session must start with SSH_FXP_INIT")
	}
	r.id = r.uint32()
	switch kind {
	case fxpOpen:
		return s.open(r)
	case fxpClose:
		return s.close(r)
	case fxpRead:
		return s.read(r)
	case fxpWrite:
		return s.write(r)
	case fxpStat, fxpLstat:
		return s.stat(r, kind == fxpStat)
	case fxpFstat:
		return s.fstat(r)
	case fxpFsetstat:
		return s.fsetstat(r)
	case fxpOpendir:
		return s.opendir(r)
	case fxpReaddir:
		return s.readdir(r)
	case fxpMkdir:
		return s.mkdir(r)
	case fxpRemove, fxpRmdir, fxpReadlink, fxpRealpath:
		return s.delegateName(r)
	case fxpRename, fxpSymlink:
		return s.delegateTwoNames(r)
	case fxpSetstat:
		name, _ := r.name(), r.attrs()
		return s.delegate(r, name, "")
	case fxpExtended:
		return s.extended(r)
	}
	return r.err // like sshd, pass over an unknown type without a reply
}

func (s *session) greet(r *request) error {
	s.version = r.uint32()
	if r.err != nil {
		return r.err
	}
	s.greeted = true
	b := s.conn.begin(fxpVersion, protocolVersion)
	for _, e := range extensions {
		b = appendString(appendString(b, e.name), e.version)
	}
	return s.conn.send(b)
}

func (s *session) delegateName(r *request) error { return s.delegate(r, r.name(), "") }

func (s *session) delegateTwoNames(r *request) error { return s.delegate(r, r.name(), r.name()) }

// delegate has the library answer a request whose fields have all been read.
func (s *session) delegate(r *request, name, second string) error {
	if r.err != nil {
		return r.err
	}
	b, err := s.library.answer(s.conn.spare(), r.packet, name, second)
	if err != nil {
		return err
	}
	if b[lengthSize] == fxpStatus {
		return s.sendStatus(b)
	}
	return s.conn.send(b)
}
