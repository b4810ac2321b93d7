package config

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Grant is a folder of the gateway's that boxes may be given.
type Grant struct {
	Path  string `yaml:"path" is:"path"`
	Write bool   `yaml:"write"`
	// Owners holds patterns. It is nil for every owner, which after Load only a read-only grant is.
	Owners []string `yaml:"owners"`
	// base and home are where a manifest's relative and ~/ paths start. All grants have the same.
	base, home string
}

// Grants is all the folders that boxes may be given.
type Grants []Grant

func (g *Grant) check(at *place) {
	if g.Path == "" && !at.key("path").failed {
		at.failf("the path is missing; add path: FOLDER")
	}
	if here, given := at.keys["owners"]; given && len(g.Owners) == 0 {
		here.failf(`it names no one; list owners, or write ["*"] for all`)
	}
}

// For returns the grants that an owner has.
func (gs Grants) For(owner string) Grants {
	return slices.DeleteFunc(slices.Clone(gs), func(g Grant) bool { return g.Owners != nil && !matches(g.Owners, owner) })
}

// Holding returns the grant that gives the most of those that hold path: a writable one, else the widest.
// It goes by the names alone, so its answer tells nothing of the gateway's files.
func (gs Grants) Holding(path string) (best Grant, found bool) {
	for _, g := range gs {
		if Within(path, g.Path) && (!found || g.Write && !best.Write || g.Write == best.Write && len(g.Path) < len(best.Path)) {
			best, found = g, true
		}
	}
	return best, found
}

// Within tells whether the clean, absolute path is dir or lies below it.
func Within(path, dir string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}

// checkAnchored refuses a folder that is reached through a writable grant, where a box could swap it for a link.
func (gs Grants) checkAnchored(folder string) error {
	for _, g := range gs {
		if !g.Write || g.Path == "" {
			continue
		}
		inside := Within(filepath.Dir(RealPath(folder)), RealPath(g.Path))
		for dir := filepath.Dir(folder); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			inside = inside || Within(RealPath(dir), RealPath(g.Path))
		}
		if inside && folder != g.Path {
			return fmt.Errorf("%s lies inside the writable grant %s, where a box could swap it for a link; keep one of the two",
				strconv.Quote(folder), strconv.Quote(g.Path))
		}
	}
	return nil
}

// RealPath returns path without links, or as it is if it does not exist.
func RealPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

// anchor has a manifest's paths mean what they would in the config file, or without one, on the command line.
func (gs Grants) anchor(configFile string, here paths) {
	base, _ := here.absolute(".")
	if file, err := here.absolute(configFile); configFile != "" && err == nil {
		base = filepath.Dir(file)
	}
	home, _ := here.home()
	for i := range gs {
		gs[i].base, gs[i].home = base, home
	}
}

// checkGrants runs when the flags have had their say.
func (c *Config) checkGrants(at *place) {
	for i, grant := range c.Grants {
		if here, inFile := at.key("grants").keys[strconv.Itoa(i)]; inFile && grant.Path != "" {
			here.key("path").fail(c.Grants.checkAnchored(grant.Path))
			if grant.Write && grant.Owners == nil {
				// Without a file of keys, the gateway is its operator's alone.
				if c.Grants[i].Owners = []string{"admin"}; c.AuthorizedKeys != "" {
					here.failf(`it is writable, and does not say for whom; add owners: [NAME], or ["*"] for all`)
				}
			}
		}
	}
	for name, template := range c.Templates {
		for destination, entry := range template.Workspace {
			if _, ok := c.Grants.Holding(entry.Source()); !ok && entry.Source() != "" {
				at.key("templates").key(name).key("workspace").key(destination).key(entry.Kind()).failf(
					"%s is outside the grants; add it, or a folder that holds it, under grants", strconv.Quote(entry.Source()))
			}
		}
	}
}

// bindDefault has the default template's agent work in place on dir.
func (c *Config) bindDefault(dir string) error {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() || dir == "/" {
		return fmt.Errorf("%s is not a folder that can be bound; name a project's folder", strconv.Quote(dir))
	}
	if given, ok := c.Grants.Holding(dir); !ok || !given.Write || given.Owners != nil && !slices.Contains(given.Owners, "*") {
		if err := c.Grants.checkAnchored(dir); err != nil {
			return err
		}
		c.Grants = append(c.Grants, Grant{Path: dir, Write: true, Owners: []string{"*"}})
	}
	name := filepath.Base(dir)
	if err := checkRelative(name, "workspace"); err != nil {
		return err
	}
	template := c.Templates[defaultName]
	if template.Workspace == nil {
		template.Workspace = map[string]Entry{}
	}
	for destination := range template.Workspace {
		if Within("/"+destination, "/"+name) && template.Workspace[destination].Bind != dir {
			return fmt.Errorf("the default template has an entry %s already; remove it", quote(destination))
		}
	}
	template.Workspace[name], template.Workdir = Entry{Bind: dir}, name
	c.Templates[defaultName] = template
	return nil
}
