package audit

import "regexp"

// plainValue has nothing that a shell would run, so that a command cannot be hidden as a credential.
const plainValue = "[^\\s'\"\\\\$`;&|<>()]+"

// credentials match the usual ways to put one in a command. The groups are what stays, before and after it.
var credentials = []*regexp.Regexp{
	regexp.MustCompile(`(://[^\s/:@]*:)` + plainValue + `(@)`),
	regexp.MustCompile(`(https?://)[\w-]{20,}(@)`),
	regexp.MustCompile(`(?i)((?:token|secret|password|passwd|passphrase|[_-]key|apikey)=\\?['"]?)` + plainValue),
	regexp.MustCompile(`(?i)((?:authorization: *(?:bearer|basic|token)|(?:api-key|-token):) *)` + plainValue),
}

func withoutCredentials(text string) string {
	for _, pattern := range credentials {
		text = pattern.ReplaceAllString(text, "${1}…${2}")
	}
	return text
}
