package config

import (
	"cmp"
	"slices"
	"strconv"
)

// Limits bounds what an owner has. Nil means that the config does not say, and 0 that there is no limit.
type Limits struct {
	Boxes        *int64 `yaml:"boxes"`
	RunningBoxes *int64 `yaml:"running_boxes"`
	Runs         *int64 `yaml:"runs"`
	TokensPerDay *int64 `yaml:"tokens_per_day"`
	Snapshots    *int64 `yaml:"snapshots"`
	// SnapshotTTL is how long the snapshot of a `run --rm` is kept; 0 is for good. After Load it is not nil.
	SnapshotTTL *Duration `yaml:"snapshot_ttl"`
}

// Owner is what holds for one owner alone.
type Owner struct {
	Limits Limits `yaml:"limits"`
	// Templates, unless empty, are the only ones that the owner may use.
	Templates []string `yaml:"templates"`
}

// Quota is the limits of one owner. 0 is no limit.
type Quota struct {
	Boxes, RunningBoxes, Runs, TokensPerDay, Snapshots int64
	SnapshotTTL                                        Duration
}

// QuotaOf returns an owner's own limits, else everyone's.
func (c *Config) QuotaOf(owner string) Quota {
	own, all := c.Owners[owner].Limits, c.Limits
	return Quota{
		Boxes:        *cmp.Or(own.Boxes, all.Boxes, new(int64)),
		RunningBoxes: *cmp.Or(own.RunningBoxes, all.RunningBoxes, new(int64)),
		Runs:         *cmp.Or(own.Runs, all.Runs, new(int64)),
		TokensPerDay: *cmp.Or(own.TokensPerDay, all.TokensPerDay, new(int64)),
		Snapshots:    *cmp.Or(own.Snapshots, all.Snapshots, new(int64)),
		SnapshotTTL:  *cmp.Or(own.SnapshotTTL, all.SnapshotTTL, new(Duration)),
	}
}

// MayUse tells whether an owner may make boxes from a template.
func (c *Config) MayUse(owner, template string) bool {
	allowed := c.Owners[owner].Templates
	return len(allowed) == 0 || slices.Contains(allowed, template)
}

func (c *Config) checkOwners(at *place) {
	for name, owner := range c.Owners {
		here := at.key("owners").key(name).key("templates")
		if _, given := at.key("owners").key(name).keys["templates"]; given && len(owner.Templates) == 0 {
			here.failf("an empty list would allow nothing; remove it to allow every template, or use `owner disable`")
		}
		for i, template := range owner.Templates {
			here.key(strconv.Itoa(i)).fail(checkExists("template", template, c.Templates))
		}
	}
}

// Audit says how much of the audit log is kept, and what it covers.
type Audit struct {
	// MaxSize is the size at which the file is rotated, and Keep how many rotated files stay.
	MaxSize Size `yaml:"max_size" is:"positive"`
	Keep    int  `yaml:"keep" is:"positive"`
	// RecordTerminals has the output of sessions with a terminal saved as asciicast.
	RecordTerminals bool `yaml:"record_terminals"`
}

func (a *Audit) fill() {
	a.MaxSize, a.Keep = cmp.Or(a.MaxSize, 100<<20), cmp.Or(a.Keep, 10)
}
