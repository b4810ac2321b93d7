package config

// Manifest is what a user lays over a template for one box. The box stores it as JSON.
type Manifest struct{}

// With returns the template with a manifest, which may be nil, laid over it.
func (t Template) With(*Manifest) (Template, error) { return t, nil }
