package redirect

import (
	"encoding/binary"
	"hash/crc32"
	"net/netip"
	"sync"

	"devgate/internal/link/boxnet"
)

// maxNames bounds the names that a box remembers. The one that was looked up first makes room.
const maxNames = 1 << 16

// names gives each name an address of its own, by which a connection tells which name it is for.
type names struct {
	mu        sync.Mutex
	byAddress map[netip.Addr]string
	byName    map[string]netip.Addr
	order     []string
}

// add starts from the name's hash, so that an address in a file such as known_hosts holds after a restart.
func (n *names) add(name string) netip.Addr {
	n.mu.Lock()
	defer n.mu.Unlock()
	if address, known := n.byName[name]; known {
		return address
	}
	if n.byName == nil {
		n.byName, n.byAddress = map[string]netip.Addr{}, map[netip.Addr]string{}
	}
	if len(n.order) == maxNames {
		delete(n.byAddress, n.byName[n.order[0]])
		delete(n.byName, n.order[0])
		n.order = n.order[1:]
	}
	// Each further try is far from the last, or the names that meet a gap would pile up behind it.
	for hash := crc32.ChecksumIEEE([]byte(name)); ; hash += 0x9e3779b1 {
		var bytes [4]byte
		binary.BigEndian.PutUint32(bytes[:], hash)
		bytes[0] = boxnet.Told.Addr().As4()[0]
		// The box's own addresses start with x.0, and some programs shun what may be a network's first or last.
		if address := netip.AddrFrom4(bytes); n.byAddress[address] == "" && bytes[1] != 0 && bytes[3] != 0 && bytes[3] != 255 {
			n.byAddress[address], n.byName[name], n.order = name, address, append(n.order, name)
			return address
		}
	}
}

func (n *names) addressOf(name string) (netip.Addr, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	address, known := n.byName[name]
	return address, known
}

func (n *names) nameOf(address netip.Addr) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.byAddress[address]
}
