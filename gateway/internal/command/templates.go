package command

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"devgate/internal/config"
)

func templatesCommand() spec {
	return spec{name: "templates", summary: "List what new boxes can be made from.", anyThread: true, define: plain(listTemplates)}
}

// templateJSON leaves out variables, contents, URLs and commands, which may hold secrets.
type templateJSON struct {
	Name      string            `json:"name"`
	Backend   string            `json:"backend"`
	Image     string            `json:"image,omitempty"`
	Images    []string          `json:"images"`
	User      string            `json:"user,omitempty"`
	Users     []string          `json:"users"`
	Workdir   string            `json:"workdir,omitempty"`
	Network   config.Network    `json:"network"`
	Workspace map[string]string `json:"workspace"`
	Grants    []grantJSON       `json:"grants"`
}

type grantJSON struct {
	Path  string `json:"path"`
	Write bool   `json:"write"`
}

func toTemplateJSON(name string, template config.Template, grants []grantJSON) templateJSON {
	view := templateJSON{
		Name: name, Backend: template.Backend, Image: template.Image, Images: append([]string{}, template.Images...),
		User: template.User, Users: []string{}, Workdir: template.Workdir, Workspace: map[string]string{}, Grants: grants,
		Network: template.Network,
	}
	for _, user := range template.Users {
		view.Users = append(view.Users, user.Name)
	}
	for destination, entry := range template.Workspace {
		view.Workspace[destination] = entry.Kind()
	}
	return view
}

func listTemplates(_ context.Context, c *call) error {
	grants, grantRows := []grantJSON{}, [][]string{{}, {"GRANT", "ACCESS"}}
	for _, grant := range c.Boxes.Grants(c.ref.Owner) {
		access := "read"
		if grant.Write {
			access = "write"
		}
		grants, grantRows = append(grants, grantJSON{grant.Path, grant.Write}), append(grantRows, []string{grant.Path, access})
	}
	list := func(names []string) string { return cmp.Or(strings.Join(names, ", "), "-") }
	templates := c.Boxes.Templates()
	views, rows := []templateJSON{}, [][]string{{"NAME", "BACKEND", "IMAGE", "OTHER IMAGES", "WORKSPACE"}}
	for _, name := range slices.Sorted(maps.Keys(templates)) {
		if !c.Config.Get().MayUse(c.ref.Owner, name) {
			continue
		}
		view := toTemplateJSON(name, templates[name], grants)
		views = append(views, view)
		rows = append(rows, []string{name, view.Backend, cmp.Or(view.Image, "-"), list(view.Images), list(slices.Sorted(maps.Keys(view.Workspace)))})
	}
	if c.json {
		return c.printJSON(views)
	}
	if len(grants) > 0 {
		rows = append(rows, grantRows...)
	}
	return c.printTable(rows)
}

// manifestFlag adds --manifest, and returns what reads the manifest: nil if none was asked for.
func manifestFlag(flags *pflag.FlagSet) func(*call) (*config.Manifest, error) {
	from := flags.String("manifest", "", "with `-`, lay the YAML or JSON on stdin over the template")
	return func(c *call) (*config.Manifest, error) {
		if !flags.Changed("manifest") {
			return nil, nil
		}
		if *from != "-" {
			return nil, usageError("the gateway cannot read your files; write --manifest - and send the file on stdin")
		}
		manifest, err := config.ReadManifest(c.Stdin, c.Boxes.Grants(c.ref.Owner))
		if err != nil {
			return nil, usageError("%v", err)
		}
		return manifest, nil
	}
}
