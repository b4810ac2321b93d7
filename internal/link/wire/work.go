package wire

// OpWork tells what the box's processes have done since it was last asked, and over a second at least.
const OpWork Op[None, Work] = "work"

// Work is an average over that time.
type Work struct {
	// CPUs is how many were busy: 1 is one whole core.
	CPUs float64
	// Traffic is in bytes a second.
	Traffic float64
	// Hungry means that one process wanted a processor both at the start and at the end.
	Hungry bool
}
