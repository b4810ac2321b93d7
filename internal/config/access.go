package config

// Caps bounds what the gateway takes on at once.
type Caps struct {
	// Starts is how many boxes may be starting.
	Starts int `yaml:"starts" is:"positive"`
}

func (c *Caps) fill() {
	if c.Starts == 0 {
		c.Starts = 16
	}
}
