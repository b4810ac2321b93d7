package text

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
)

// ReadFile decodes a file of at most limitMiB. Its errors leave out the path, which the caller names.
func ReadFile(path string, limitMiB int) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", withoutPath(err)
	}
	defer func() { _ = file.Close() }()
	limit := int64(limitMiB) << 20
	content, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err != nil {
		return "", withoutPath(err)
	}
	if int64(len(content)) > limit {
		return "", fmt.Errorf("it is larger than the limit of %d MiB", limitMiB)
	}
	return Decode(content)
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// WithLF gives s the line ends of Unix, for a parser that goes by lines. Lines keep their numbers.
func WithLF(s string) string {
	// Beside LF a lone CR ends no line: it could hide a second line from the person who reads the file.
	if !strings.Contains(s, "\n") {
		return strings.ReplaceAll(s, "\r", "\n")
	}
	return strings.ReplaceAll(s, "\r\n", "\n")
}
