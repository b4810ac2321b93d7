package wire

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/flynn/noise"
)

// sealTimeout bounds a handshake, which is three small messages within one network.
const sealTimeout = 3 * time.Second

// maxSealed is the most plain text that one of Noise's messages holds.
const maxSealed = noise.MaxMsgLen - 16

// Seal is the gateway's half of a handshake on a network that others share. It fails unless the guest has the token,
// which is never sent, and returns a connection that nobody else can read or alter. It closes conn if it fails.
//
// The protocol is Noise_NNpsk0_25519_AESGCM_SHA256. TLS would double the guest's size.
func Seal(conn net.Conn, token string) (net.Conn, error) { return seal(conn, token, true) }

// AnswerSeal is the guest's half of Seal. It sends nothing to a caller that lacks the token.
func AnswerSeal(conn net.Conn, token string) (net.Conn, error) { return seal(conn, token, false) }

func seal(conn net.Conn, token string, calling bool) (net.Conn, error) {
	s := &sealed{Conn: conn, in: bufio.NewReader(conn)}
	key := sha256.Sum256([]byte(token))
	state, err := noise.NewHandshakeState(noise.Config{
		CipherSuite: noise.NewCipherSuite(noise.DH25519, noise.CipherAESGCM, noise.HashSHA256), Pattern: noise.HandshakeNN,
		Initiator: calling, Prologue: []byte("devgate link"), PresharedKey: key[:],
	})
	if token == "" {
		err = errors.New("there is no token")
	}
	if err == nil {
		_ = conn.SetDeadline(time.Now().Add(sealTimeout))
		if calling {
			err = s.call(state)
		} else {
			err = s.answer(state)
		}
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("the other end did not prove that it has the box's token: %w", err)
	}
	_ = conn.SetDeadline(time.Time{})
	return s, nil
}

// sealed is a connection of encrypted records. One goroutine may read while another writes.
type sealed struct {
	net.Conn
	in               *bufio.Reader
	send, receive    *noise.CipherState
	record, outgoing []byte
	unread           []byte // the rest of record, decrypted
}

func (s *sealed) call(state *noise.HandshakeState) error {
	message, _, _, err := state.WriteMessage(make([]byte, 2), nil)
	if err == nil {
		err = s.writeRecord(message)
	}
	if err == nil {
		message, err = s.readRecord()
	}
	if err == nil {
		_, s.send, s.receive, err = state.ReadMessage(nil, message)
	}
	if err == nil {
		// The first message could be a recording. This one could not.
		_, err = s.Write([]byte{0})
	}
	return err
}

func (s *sealed) answer(state *noise.HandshakeState) error {
	message, err := s.readRecord()
	if err == nil {
		_, _, _, err = state.ReadMessage(nil, message)
	}
	if err == nil {
		message, s.receive, s.send, err = state.WriteMessage(make([]byte, 2), nil)
	}
	if err == nil {
		err = s.writeRecord(message)
	}
	if err == nil {
		_, err = s.Read(make([]byte, 1))
	}
	return err
}

// writeRecord sends a record whose first two bytes are left free for its length.
func (s *sealed) writeRecord(record []byte) error {
	binary.BigEndian.PutUint16(record, uint16(len(record)-2))
	_, err := s.Conn.Write(record)
	return err
}

func (s *sealed) readRecord() ([]byte, error) {
	var head [2]byte
	if _, err := io.ReadFull(s.in, head[:]); err != nil {
		return nil, err
	}
	size := int(binary.BigEndian.Uint16(head[:]))
	if size > len(s.record) {
		s.record = make([]byte, min(2*size, noise.MaxMsgLen))
	}
	_, err := io.ReadFull(s.in, s.record[:size])
	return s.record[:size], err
}

func (s *sealed) Read(p []byte) (int, error) {
	for len(s.unread) == 0 {
		record, err := s.readRecord()
		if err == nil {
			s.unread, err = s.receive.Decrypt(record[:0], nil, record)
		}
		if err != nil {
			return 0, err
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

func (s *sealed) Write(p []byte) (written int, err error) {
	for written < len(p) {
		part := p[written:min(len(p), written+maxSealed)]
		if s.outgoing, err = s.send.Encrypt(append(s.outgoing[:0], 0, 0), nil, part); err == nil {
			err = s.writeRecord(s.outgoing)
		}
		if err != nil {
			return written, err
		}
		written += len(part)
	}
	return written, nil
}
