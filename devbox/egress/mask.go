package egress

import (
	"bytes"
	"io"
	"net/http"
)

// shortestMasked keeps a short value from spoiling downloads that have the same bytes by chance.
const shortestMasked = 8

// mask holds the texts that an answer must not have. Each is overwritten by as many stars, so lengths hold.
type mask [][]byte

func (m mask) with(texts ...string) mask {
	for _, text := range texts {
		if len(text) >= shortestMasked {
			m = append(m, []byte(text))
		}
	}
	return m
}

func (m mask) apply(data []byte) {
	for _, text := range m {
		for rest := data; ; {
			at := bytes.Index(rest, text)
			if at < 0 {
				break
			}
			rest = rest[at+copy(rest[at:], bytes.Repeat([]byte("*"), len(text))):]
		}
	}
}

func (m mask) text(text string) string {
	data := []byte(text)
	m.apply(data)
	return string(data)
}

func (m mask) header(header http.Header) {
	for _, values := range header {
		for i, value := range values {
			values[i] = m.text(value)
		}
	}
}

// undecided returns how many bytes at the end of data may be the start of a text.
func (m mask) undecided(data []byte) (most int) {
	for _, text := range m {
		for n := min(len(text)-1, len(data)); n > most; n-- {
			if data[len(data)-n] == text[0] && bytes.HasSuffix(data, text[:n]) {
				most = n
			}
		}
	}
	return most
}

// maskedWriter masks the heads of interim answers, which a reverse proxy passes on by itself.
type maskedWriter struct {
	http.ResponseWriter
	mask mask
}

func (w maskedWriter) WriteHeader(status int) {
	w.mask.header(w.Header())
	w.ResponseWriter.WriteHeader(status)
}

func (w maskedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// maskedBody holds back only what may be the start of a text, so that a stream of events keeps its pace.
type maskedBody struct {
	io.ReadCloser
	mask     mask
	response *http.Response
	// messages is set for gRPC, where the client may be waiting for a message before the host sends more.
	messages *messages
	// pending has been read and masked. Its first settled bytes may go out.
	pending bytes.Buffer
	settled int
	err     error
}

func (b *maskedBody) Read(p []byte) (int, error) {
	for b.settled == 0 && b.err == nil && len(p) > 0 {
		var n int
		n, b.err = b.ReadCloser.Read(p)
		b.pending.Write(p[:n])
		b.mask.apply(b.pending.Bytes())
		if b.settled = b.pending.Len(); b.err == io.EOF { //nolint:errorlint // as io.Reader says
			b.mask.header(b.response.Trailer)
		} else if b.messages == nil || !b.messages.endsWith(p[:n]) {
			b.settled -= b.mask.undecided(b.pending.Bytes())
		}
	}
	n := copy(p, b.pending.Next(min(len(p), b.settled)))
	if b.settled -= n; b.settled > 0 {
		return n, nil
	}
	return n, b.err
}
