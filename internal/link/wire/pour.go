package wire

import "io"

// Trickle copies the first MiB of a connection, and tells whether more may follow. Only then is io.Copy worth it, which
// between sockets takes a pipe of the kernel's: two descriptors, and a part of its user's allowance.
func Trickle(to io.Writer, from io.Reader) (more bool, err error) {
	const bulk = 1 << 20
	frame := NewFrame()
	defer frame.Release()
	// The wrapper hides ReadFrom.
	n, err := io.CopyBuffer(struct{ io.Writer }{to}, io.LimitReader(from, bulk), frame.Payload())
	return err == nil && n == bulk, err
}
