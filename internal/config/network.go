package config

// Network says what a box can reach.
type Network struct {
	// Mode is open, none, or empty for the default.
	Mode string `yaml:"mode" oneof:"open none" json:"mode,omitempty"`
}

// Secret is a credential that the gateway adds to the requests of some owners' boxes.
type Secret struct{}
