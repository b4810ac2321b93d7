package transport

import (
	"bytes"
	"encoding/binary"
	"slices"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/cpu"
)

// Version starts as sshd's does, because clients choose behaviour by it: only then does OpenSSH say that
// it has stopped reading, and only then do AsyncSSH and libssh order a symlink's names as sshd expects.
const Version = "OpenSSH_9.9 devgate"

var (
	gcmCiphers = []string{ssh.CipherAES128GCM, ssh.CipherAES256GCM}
	allCiphers = slices.Concat(gcmCiphers, []string{ssh.CipherChaCha20Poly1305, ssh.CipherAES128CTR, ssh.CipherAES256CTR})

	gcmIsFast = cpu.X86.HasAES && cpu.X86.HasPCLMULQDQ || cpu.ARM64.HasAES && cpu.ARM64.HasPMULL

	// forthcomingClients prefer a slower cipher, and make their offer without waiting for the server's.
	forthcomingClients = []string{"SSH-2.0-OpenSSH", "SSH-2.0-AsyncSSH", "SSH-2.0-paramiko"}
)

const (
	// farAway is the round trip beyond which a channel's 2 MiB window is slower than any cipher.
	farAway = 10 * time.Millisecond
	// offerPatience is for a client that has the name of a forthcoming one, but not its habits.
	offerPatience = 500 * time.Millisecond
	// longestOpening bounds the version line and the offer that are read ahead. OpenSSH's take under 2 KiB.
	longestOpening = 4 << 10
)

// Algorithms returns what to offer the client, for which it may wait. The library's defaults include SHA-1.
func (s *Socket) Algorithms() ssh.Config {
	return ssh.Config{
		KeyExchanges: []string{
			ssh.KeyExchangeMLKEM768X25519, ssh.KeyExchangeCurve25519,
			ssh.KeyExchangeECDHP256, ssh.KeyExchangeECDHP384, ssh.KeyExchangeECDHP521,
		},
		Ciphers: s.chooseCiphers(),
		MACs:    []string{ssh.HMACSHA256ETM, ssh.HMACSHA512ETM, ssh.HMACSHA256, ssh.HMACSHA512},
	}
}

// chooseCiphers returns the ciphers to offer. The client's order wins (RFC 4253, section 7.1), so the only way to have
// AES-GCM is to offer nothing else, and that takes knowing that the client has it. Waiting for the client's offer costs
// a round trip, which a distant client would not win back.
func (s *Socket) chooseCiphers() []string {
	if gcmIsFast && roundTrip(s.Conn) < farAway && offersGCM(s.readOffer()) {
		return gcmCiphers
	}
	return allCiphers
}

// readOffer sends the version line ahead of x/crypto/ssh, and returns the payload of the client's first packet, or nil.
// The library still gets all that is read here, and meets any error again.
func (s *Socket) readOffer() []byte {
	s.writtenAhead, _ = s.Conn.Write([]byte("SSH-2.0-" + Version + "\r\n"))
	opening := make([]byte, 0, longestOpening)
	defer func() { s.unread = opening }()
	readMore := func() bool {
		if len(opening) == cap(opening) {
			return false
		}
		n, err := s.receive(opening[len(opening):cap(opening)])
		opening = opening[:len(opening)+n]
		return err == nil
	}
	for !bytes.Contains(opening, []byte("\n")) {
		if !readMore() {
			return nil
		}
	}
	if !slices.ContainsFunc(forthcomingClients, func(name string) bool { return bytes.HasPrefix(opening, []byte(name)) }) {
		return nil
	}
	_ = s.SetReadDeadline(time.Now().Add(offerPatience))
	defer func() { _ = s.SetReadDeadline(time.Time{}) }()
	for {
		const head = 5 // the packet's length and the padding's
		_, packet, _ := bytes.Cut(opening, []byte("\n"))
		if len(packet) >= head && uint32(len(packet)-4) >= binary.BigEndian.Uint32(packet) {
			return packet[head:]
		}
		if !readMore() {
			return nil
		}
	}
}

func offersGCM(payload []byte) bool {
	var offer struct {
		Cookie                                       [16]byte `sshtype:"20"`
		KeyExchanges, HostKeys, ToServer, FromServer []string
		Rest                                         []byte `ssh:"rest"`
	}
	isGCM := func(cipher string) bool { return slices.Contains(gcmCiphers, cipher) }
	return ssh.Unmarshal(payload, &offer) == nil && slices.ContainsFunc(offer.ToServer, isGCM) && slices.ContainsFunc(offer.FromServer, isGCM)
}

// Refusal is all that a server says to turn a client away, with a message that clients show (RFC 4253, section 11.1).
func Refusal(message string) []byte {
	const disconnect, tooManyConnections, block = 1, 12, 8
	payload := append([]byte{disconnect}, ssh.Marshal(struct {
		Reason            uint32
		Message, Language string
	}{tooManyConnections, message, ""})...)
	padding := 2*block - (5+len(payload))%block
	packet := ssh.Marshal(struct{ Packet []byte }{slices.Concat([]byte{byte(padding)}, payload, make([]byte, padding))})
	return append([]byte("SSH-2.0-"+Version+"\r\n"), packet...)
}
