package config

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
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

// entryOf returns an owner's settings, or else those of a name that differs only in case. Such a name may be a slip or
// another owner, so it counts only where it forbids.
func (c *Config) entryOf(owner string) (entry Owner, exact bool) {
	if entry, ok := c.Owners[owner]; ok {
		return entry, true
	}
	for _, name := range slices.Sorted(maps.Keys(c.Owners)) {
		if strings.EqualFold(name, owner) {
			return c.Owners[name], false
		}
	}
	return Owner{}, false
}

// QuotaOf returns an owner's own limits, else everyone's.
func (c *Config) QuotaOf(owner string) Quota {
	entry, exact := c.entryOf(owner)
	own, all := entry.Limits, c.Limits
	limit := func(own, all *int64) int64 {
		general := *cmp.Or(all, new(int64))
		if own != nil && (exact || general == 0 || 0 < *own && *own < general) {
			return *own
		}
		return general
	}
	return Quota{
		Boxes:        limit(own.Boxes, all.Boxes),
		RunningBoxes: limit(own.RunningBoxes, all.RunningBoxes),
		Runs:         limit(own.Runs, all.Runs),
		TokensPerDay: limit(own.TokensPerDay, all.TokensPerDay),
		Snapshots:    limit(own.Snapshots, all.Snapshots),
		SnapshotTTL:  *cmp.Or(c.Owners[owner].Limits.SnapshotTTL, all.SnapshotTTL, new(Duration)),
	}
}

// TemplatesOf returns the only templates that an owner may use, or none for all.
func (c *Config) TemplatesOf(owner string) []string {
	entry, _ := c.entryOf(owner)
	return entry.Templates
}

// MayUse tells whether an owner may make boxes from a template.
func (c *Config) MayUse(owner, template string) bool {
	allowed := c.TemplatesOf(owner)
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
