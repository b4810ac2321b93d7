package wire

// The work of the agent's tools is done by the guest's program "tool", whose one argument names the work. It reads a
// request from stdin and writes a reply to stdout, as messages. Paths are absolute.
const (
	// ToolList, ToolGlob and ToolGrep take a Search, and reply with the text for the model.
	ToolList = "ls"
	ToolGlob = "glob"
	ToolGrep = "grep"
	// ToolSurvey takes a Survey, and replies with a Surveyed.
	ToolSurvey = "survey"
	// ToolCommit takes a list of FileChange and then their contents, and makes all changes or none. A change that is
	// already made counts as done, so the request can be repeated.
	ToolCommit = "commit"
	// ToolSkills takes a SkillSurvey, and replies with a SkillsSurveyed.
	ToolSkills = "skills"
	// ToolReceive takes a Copy and then an archive of the package treecopy, and replies with its Report.
	ToolReceive = "receive"
	// ToolSend takes a Copy, and writes such an archive in place of a reply.
	ToolSend = "send"
)

// Search asks for names or lines at or below Path.
type Search struct {
	Path, Pattern, Glob string
	// Dir is the folder that paths in the reply start from.
	Dir string
}

// Survey asks for what the prompt says about a working directory.
type Survey struct{ Home, Dir string }

// The limits of a Surveyed, in bytes.
const (
	MaxGuides = 32 << 10 // all texts together
	MaxTree   = 8 << 10
)

// Surveyed is the same for as long as the files are.
type Surveyed struct {
	// Guides are the AGENTS.md files that hold in the folder, from the outermost on.
	Guides []Guide
	// Deeper names those in the folders below, one a line.
	Deeper string
	Tree   string
}

// Guide is an AGENTS.md file.
type Guide struct {
	Path, Text string
	Cut        bool
}

// FileChange writes or removes a file.
type FileChange struct {
	Path   string
	Remove bool
	Size   int64
	// Like, if set, is the file whose mode and owner the new one takes.
	Like string
	// Was, if set, is the SHA-256 that the file must still have.
	Was []byte
}

// Copy names the box's end of a copy.
type Copy struct {
	Path string
	// Replace lets the copy take the place of a folder.
	Replace bool
}

// SkillSurvey asks for the skills in Dirs and, if Copies is set, for the digest of that folder.
type SkillSurvey struct {
	Dirs   []string
	Copies string
}

// SkillsSurveyed has the skills in the order of Dirs. More counts those for which it had no room.
type SkillsSurveyed struct {
	Skills []Skill
	More   int
	Digest []byte
}

// Skill is a folder with a SKILL.md, and the YAML at the start of that or else why it cannot be read.
type Skill struct {
	Dir, Header, Problem string
	// File is how the name of its SKILL.md is spelt.
	File string
}
