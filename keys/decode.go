package keys

import "devgate/internal/text"

// decode returns the lines of a key file. Each is judged alone, so that one comment in Latin-1 locks no one out.
func decode(content []byte) string {
	decoded, _ := text.Decode(content)
	return text.WithLF(decoded)
}
