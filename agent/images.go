package agent

import (
	"net/http"

	"devgate/agent/model"
	"devgate/internal/config"
)

const maxTaskImages = 20

// checkImages refuses what would make every later request of the conversation fail, and sets each type by content.
func checkImages(images []model.Image) error {
	if len(images) > maxTaskImages || bytesOf(model.Message{Images: images}) > maxConversation/2 {
		return errorf(CodeUsage, "a task can have %d images and %v of them; send fewer or smaller ones",
			maxTaskImages, config.Size(maxConversation/2))
	}
	for i := range images {
		images[i].MediaType = http.DetectContentType(images[i].Data)
		if _, err := measurePicture(images[i]); err != nil {
			return errorf(CodeUsage, "attachment %d: %v; other files go in the box with sftp", i+1, err)
		}
	}
	return nil
}
