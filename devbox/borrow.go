package devbox

// HoldsLock reports whether all other work on the box waits for this use, as when Read has lent out a stopped box.
// Such a use must not wait for a client.
func (b *Box) HoldsLock() bool { return b.borrowed != nil }
