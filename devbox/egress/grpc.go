package egress

import (
	"encoding/binary"
	"net/http"
	"strings"
)

func isGRPC(header http.Header) bool {
	kind := header.Get("Content-Type")
	return kind == "application/grpc" || strings.HasPrefix(kind, "application/grpc+")
}

// statusAsTrailers mends an answer of gRPC that has only a head. A reverse proxy sends that before it knows of the end,
// and clients then look for the status in trailers.
func statusAsTrailers(response *http.Response) {
	if !isGRPC(response.Header) || response.Header.Get("Grpc-Status") == "" {
		return
	}
	response.Trailer, response.ContentLength = response.Header.Clone(), -1
	for _, name := range []string{"Content-Type", "Content-Length"} {
		response.Trailer.Del(name)
	}
	response.Header = http.Header{"Content-Type": response.Header["Content-Type"]}
}

// messages follows a stream of gRPC's messages, each of which is a flag, a length and its bytes.
type messages struct {
	head []byte
	left int
}

// endsWith takes the stream's next bytes, and tells whether they end a message.
func (m *messages) endsWith(data []byte) bool {
	const headSize = 5
	for len(data) > 0 {
		if m.left > 0 {
			n := min(m.left, len(data))
			m.left, data = m.left-n, data[n:]
		} else if m.head, data = append(m.head, data[0]), data[1:]; len(m.head) == headSize {
			m.left, m.head = int(binary.BigEndian.Uint32(m.head[1:])), m.head[:0]
		}
	}
	return m.left == 0 && len(m.head) == 0
}
