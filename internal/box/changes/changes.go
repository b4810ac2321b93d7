// Package changes records what a run changes in a box's files, prints that as a patch, and takes it back.
//
// It runs in the box as the run's user, so it can do nothing that the run could not. This file has what the gateway
// needs to talk to it.
package changes

import "time"

// The folders of the records, from the top of the workspace.
const (
	// OwnFolder has those of the box's own user.
	OwnFolder = ".devgate/changes"
	// SharedFolder has a private folder for each other user.
	SharedFolder = ".devgate/changes-of"
)

// Request names a run and its place.
type Request struct {
	Run string
	// Dir is the run's working directory.
	Dir string
	// User is empty for the box's own.
	User string
	// Binds are the paths of the workspace's binds.
	Binds []string
	// Stopped means that a temporary guest reads the box, and sees neither binds nor what is outside the workspace.
	Stopped bool
	// EndedAgo is zero while the run goes on. It stands in for an end that was never marked.
	EndedAgo time.Duration
	// UTF8 asks for a patch that is valid UTF-8: text in another encoding goes as binary.
	UTF8 bool
}

// MaxListed bounds each list of a Report.
const MaxListed = 1000

// Report is the first line of what diff, undo and redo print, as JSON.
type Report struct {
	// Files are the changes in the working directory, and Elsewhere the others.
	Files     List `json:"files"`
	Elsewhere List `json:"elsewhere"`
	// LeftOut is what has changed and is not recorded.
	LeftOut List `json:"left_out"`
	// Unseen are the folders that were not looked into.
	Unseen List `json:"unseen"`
	// Missing is the part of LeftOut and Unseen that would be in the patch, but for a limit.
	Missing List     `json:"missing"`
	Notes   []string `json:"notes"`
	// Conflicts are the files for whose sake undo or redo has changed nothing.
	Conflicts List `json:"conflicts,omitzero"`
}

// List is the first MaxListed of Count files.
type List struct {
	Count int    `json:"count"`
	Items []Item `json:"items"`
}

// Item is a file, and what happened to it or why it is listed.
type Item struct {
	// Path is relative to the working directory if it lies in it, and else absolute. An odd one is quoted as by git.
	Path   string `json:"path"`
	Status string `json:"status"`
}

func (l *List) add(path, status string) {
	if l.Count++; l.Count <= MaxListed {
		l.Items = append(l.Items, Item{quote(path), status})
	}
}
