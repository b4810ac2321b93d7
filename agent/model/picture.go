package model

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/gif"
	"image/jpeg"
	"image/png"
	"io"
	"net/http"

	"devgate/internal/config"
)

// The limits of the strictest common endpoints.
const (
	MaxViewedImage = 5 << 20
	maxViewedSide  = 8000
)

// MeasurePicture sets a picture's type by its content, checks that endpoints take it, and says its size where it can.
// It reads only the header.
func MeasurePicture(picture *Image) (string, error) {
	picture.MediaType = http.DetectContentType(picture.Data)
	header, known := map[string]func(io.Reader) (image.Config, error){
		"image/png": png.DecodeConfig, "image/jpeg": jpeg.DecodeConfig, "image/gif": gif.DecodeConfig, "image/webp": nil,
	}[picture.MediaType]
	switch {
	case !known:
		return "", errors.New("this is not a PNG, JPEG, GIF or WebP image; convert it to one, or read it as text")
	case len(picture.Data) > MaxViewedImage:
		return "", fmt.Errorf("the image is larger than %v; view a smaller copy", config.Size(MaxViewedImage))
	case header == nil:
		return "", nil
	}
	size, err := header(bytes.NewReader(picture.Data))
	if err != nil {
		return "", fmt.Errorf("the image is damaged (%w); make it again", err)
	}
	if max(size.Width, size.Height) > maxViewedSide {
		return "", fmt.Errorf("the image has %dx%d pixels, and a side may have %d; view a smaller copy", size.Width, size.Height, maxViewedSide)
	}
	return fmt.Sprintf(", %dx%d", size.Width, size.Height), nil
}
