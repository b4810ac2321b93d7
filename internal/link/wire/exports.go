package wire

// OpExports returns what the user's start-up files export now.
const OpExports Op[None, Exports] = "exports"

// The limits of Exports: the bytes of Env, how many Files it has, and the bytes of each.
const (
	MaxExports      = 64 << 10
	MaxStartupFiles = 128
	MaxStartupPath  = 1024
)

// Exports is what a user's interactive shell adds to a command's environment. Its JSON is a stored format.
type Exports struct {
	// Env holds NAME=value pairs with a NUL between them. They need not be UTF-8.
	Env []byte `json:"env,omitempty"`
	// Shell, unless empty, runs the command.
	Shell string `json:"shell,omitempty"`
	// Files lists the start-up files, those that they read, and with a final slash, folders that are read whole.
	Files []string `json:"files,omitempty"`
}
