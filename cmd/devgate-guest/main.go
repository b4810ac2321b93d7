// Command devgate-guest is the program that runs in every box. The gateway embeds it.
package main

import (
	"os"

	"devgate/internal/box/guest"
)

func main() { os.Exit(guest.Main(os.Args[1:])) }
