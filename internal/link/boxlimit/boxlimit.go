// Package boxlimit says how much of its machine a box may take when its template does not.
package boxlimit

// Memory leaves a quarter of the machine's bytes to the gateway and the other boxes.
func Memory(total int64) int64 { return total / 4 * 3 &^ (1<<20 - 1) }

// PIDs allows a thread for every 2 MiB, which is a sixteenth of what Linux does. It stays within half of the process ids
// that Linux has by default: 32,768, or 1,024 for each CPU.
func PIDs(memory int64, cpus int) int64 {
	return min(max(memory>>21, 2048), max(16384, 512*int64(cpus)))
}
