package model

import (
	"crypto/sha256"
	"net/http"
	"slices"
	"sync"
)

const (
	// maxResultImages bounds the bytes of tools' images in one request. The newest are sent.
	maxResultImages = 16 << 20
	maxRemembered   = 4096

	refusedImage = "\n[an image is left out here: the model's endpoint refused it]"
	oldImage     = "\n[an image is left out here, to make room for newer ones]"
)

type imageDigest = [sha256.Size]byte

// imageSet holds images, not a verdict on the endpoint: one damaged picture must not cost everyone the others.
type imageSet struct {
	mu      sync.Mutex
	digests map[imageDigest]bool
}

// imageFilter keeps images out of one request. A refused one would otherwise fail the conversation for ever.
type imageFilter struct {
	refused  *imageSet
	withheld []imageDigest
}

func (f *imageFilter) rejects(image Image) bool {
	digest := sha256.Sum256(image.Data)
	f.refused.mu.Lock()
	defer f.refused.mu.Unlock()
	return f.refused.digests[digest] || slices.Contains(f.withheld, digest)
}

// apply returns history with a note in place of each image that is not sent.
func (f *imageFilter) apply(history []Message) []Message {
	history = slices.Clone(history)
	size := 0
	for i, m := range slices.Backward(history) {
		history[i].Images = nil
		for _, image := range m.Images {
			if m.Role == RoleTool {
				size += len(image.Data)
			}
			switch {
			case m.Role == RoleTool && size > maxResultImages:
				history[i].Text += oldImage
			case f.rejects(image):
				history[i].Text += refusedImage
			default:
				history[i].Images = append(history[i].Images, image)
			}
		}
	}
	return history
}

// withhold leaves out the newest images of sent the first time, and all the second. It reports
// whether there were some.
func (f *imageFilter) withhold(sent []Message) bool {
	before := len(f.withheld)
	for _, m := range slices.Backward(sent) {
		if m.Role == RoleAssistant && before == 0 && len(f.withheld) > 0 {
			break
		}
		for _, image := range m.Images {
			f.withheld = append(f.withheld, sha256.Sum256(image.Data))
		}
	}
	return len(f.withheld) > before
}

func (f *imageFilter) remember() {
	f.refused.mu.Lock()
	defer f.refused.mu.Unlock()
	if f.refused.digests == nil || len(f.refused.digests) > maxRemembered {
		f.refused.digests = map[imageDigest]bool{}
	}
	for _, digest := range f.withheld {
		f.refused.digests[digest] = true
	}
}

// mayRefuseImages takes any invalid request, since many endpoints only say that content must be a string.
func (f *failure) mayRefuseImages() bool {
	if f.overflows() || f.outOfCredit() || f.status == http.StatusTooManyRequests {
		return false
	}
	return f.refuses("") || f.status == http.StatusUnsupportedMediaType || f.says("image", "multimodal", "multi-modal", " vision")
}
