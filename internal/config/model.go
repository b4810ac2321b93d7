package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

const (
	openAIURL    = "https://api.openai.com/v1"
	openAIModel  = "gpt-5.1"
	openAIKeyEnv = "OPENAI_API_KEY"
	openAIURLEnv = "OPENAI_BASE_URL"
	modelEnv     = "DEVGATE_MODEL"
)

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// Messages about a model repeat neither its URL nor a wrong api_key_env: either may hold a key.
func (m *Model) check(at *place) {
	if m.BaseURL != "" {
		at.key("base_url").fail(checkBaseURL(m.BaseURL))
	}
	if name := m.APIKeyEnv; name != "" && (!variableName.MatchString(name) || looksLikeKey(name)) {
		at.key("api_key_env").failf("write the name of the variable that holds the key, such as %s: not the key, and no $", openAIKeyEnv)
	}
}

// looksLikeKey knows that some providers' keys are valid names, but long and of mixed case.
func looksLikeKey(name string) bool {
	return len(name) >= 32 && name != strings.ToUpper(name) && strings.ContainsAny(name, "0123456789")
}

func checkBaseURL(text string) error {
	u := webURL(text)
	if u == nil || strings.ContainsFunc(text, isBlank) {
		return errors.New("it is not an http or https URL; write one such as http://localhost:11434/v1")
	}
	if u.User != nil {
		return errors.New("it holds a user name or password; remove that, and give the key in a variable")
	}
	for _, call := range []string{"/chat/completions", "/responses"} {
		if strings.HasSuffix(strings.TrimRight(u.Path, "/"), call) {
			return fmt.Errorf("it ends in %s, which devgate adds itself; remove that part", call)
		}
	}
	return nil
}

func isOpenAI(baseURL string) bool {
	u, err := url.Parse(baseURL)
	return err == nil && u.Scheme == "https" && strings.EqualFold(strings.TrimSuffix(u.Host, ":443"), "api.openai.com")
}

// fillModels completes the file's models, and makes a default from the environment if the file has none.
func (c *Config) fillModels(getenv func(string) string) {
	if c.Models == nil {
		c.Models = map[string]Model{}
	}
	for name, model := range c.Models {
		if name == defaultName {
			model.Model = cmp.Or(getenv(modelEnv), model.Model)
		}
		// The key in the environment belongs to that other endpoint, and the user's code may too.
		other := getenv(openAIURLEnv)
		if model.BaseURL == "" && other != "" && !isOpenAI(other) {
			model.Problem = fmt.Sprintf("models.%s names no endpoint, and %s is not OpenAI's; set base_url in the gateway's config",
				name, openAIURLEnv)
		}
		model.complete("models."+name+".model in the gateway's config", getenv)
		c.Models[name] = model
	}
	if _, ok := c.Models[defaultName]; !ok && (getenv(openAIKeyEnv) != "" || getenv(openAIURLEnv) != "") {
		c.Models[defaultName] = modelFromEnvironment(getenv)
	}
}

func modelFromEnvironment(getenv func(string) string) Model {
	model := Model{BaseURL: cmp.Or(getenv(openAIURLEnv), openAIURL), Model: getenv(modelEnv)}
	if getenv(openAIKeyEnv) != "" {
		model.APIKeyEnv = openAIKeyEnv
	}
	if err := checkBaseURL(model.BaseURL); err != nil {
		model.Problem = fmt.Sprintf("the gateway's %s cannot be used: %v", openAIURLEnv, err)
	}
	model.complete(modelEnv+" in the gateway's environment", getenv)
	return model
}

// complete fills in defaults and the key. modelSetting says where the model's name is to be set.
func (m *Model) complete(modelSetting string, getenv func(string) string) {
	m.BaseURL = cmp.Or(m.BaseURL, openAIURL)
	if isOpenAI(m.BaseURL) {
		m.API = cmp.Or(m.API, "responses")
		m.APIKeyEnv = cmp.Or(m.APIKeyEnv, openAIKeyEnv)
		m.Model = cmp.Or(m.Model, openAIModel)
	}
	m.API = cmp.Or(m.API, "chat")
	key := ""
	if m.APIKeyEnv != "" {
		key = getenv(m.APIKeyEnv)
	}
	switch {
	case m.Problem != "":
	case m.Model == "":
		m.Problem = "no model is named for this endpoint; set " + modelSetting + " and restart the gateway"
	case m.APIKeyEnv != "" && key == "":
		m.Problem = "the model's key is missing; set " + m.APIKeyEnv + " in the gateway's environment and restart the gateway"
	case strings.ContainsFunc(key, isBlank):
		m.Problem = m.APIKeyEnv + " holds a space or a line break; set it to the key alone and restart the gateway"
	default:
		m.APIKey = key
	}
}

// Of returns what tokens cost. input includes cached, which cost the same unless CachedInput is set.
func (p Price) Of(input, cached, output int64) float64 {
	cached = min(cached, input)
	return (float64(input-cached)*p.Input + float64(cached)*cmp.Or(p.CachedInput, p.Input) + float64(output)*p.Output) / 1e6
}
