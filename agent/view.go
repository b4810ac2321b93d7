package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/gif"
	"image/jpeg"
	"image/png"
	"io"
	"net/http"

	"devgate/agent/model"
	"devgate/internal/config"
)

// The limits of the strictest common endpoints.
const (
	maxViewedImage = 5 << 20
	maxViewedSide  = 8000
)

type viewImageArguments struct {
	Path string `json:"path" help:"A PNG, JPEG, GIF or WebP file."`
}

func (f files) view(_ string, a viewImageArguments) (action, error) {
	return f.on(KindRead, "View", a.Path, func(ctx context.Context, path string) (result, error) {
		content, err := f.head(ctx, path, maxViewedImage+1)
		if err != nil {
			return result{}, err
		}
		picture := model.Image{Data: []byte(content)}
		picture.MediaType = http.DetectContentType(picture.Data)
		size, err := measurePicture(picture)
		if err != nil {
			return result{}, err
		}
		return result{output: fmt.Sprintf("%s (%s%s)", path, picture.MediaType, size), images: []model.Image{picture}}, nil
	})
}

// measurePicture checks that endpoints take a picture, and says its size where it can. It reads only the header.
func measurePicture(picture model.Image) (string, error) {
	header, known := map[string]func(io.Reader) (image.Config, error){
		"image/png": png.DecodeConfig, "image/jpeg": jpeg.DecodeConfig, "image/gif": gif.DecodeConfig, "image/webp": nil,
	}[picture.MediaType]
	switch {
	case !known:
		return "", errors.New("this is not a PNG, JPEG, GIF or WebP image; convert it to one, or read it as text")
	case len(picture.Data) > maxViewedImage:
		return "", fmt.Errorf("the image is larger than %v; view a smaller copy", config.Size(maxViewedImage))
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
