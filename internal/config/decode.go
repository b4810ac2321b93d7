package config

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxSteps bounds the work that aliases and merges can multiply.
const maxSteps = 1_000_000

// decoder fills tagged structs from YAML nodes, and goes on after a problem.
type decoder struct {
	paths   paths
	steps   int
	merging map[*yaml.Node]bool
}

// checker is a struct with rules that its tags cannot state. It is called when its keys have been read.
type checker interface{ check(at *place) }

// setter is a value that parses its own text.
type setter interface{ Set(text string) error }

func (d *decoder) decode(node *yaml.Node, into reflect.Value, tag reflect.StructTag, at *place) {
	if !d.step(at) {
		return
	}
	node = resolve(node)
	if damage := pasteDamage(node); damage != "" {
		at.failf("%s", damage)
		return
	}
	if !strings.HasPrefix(node.ShortTag(), "!!") {
		at.failf("the YAML tag %s means nothing here; remove it, or put the value in quotes", quote(node.Tag))
		return
	}
	_, parsesItself := into.Addr().Interface().(setter)
	body, isBody := into.Addr().Interface().(*Body)
	switch kind := into.Kind(); {
	case isNull(node) && kind != reflect.Struct:
	case isBody:
		body.decode(node, at)
	case parsesItself && (kind != reflect.Slice || node.Kind != yaml.SequenceNode):
		d.decodeScalar(node, into, tag, at)
	case kind == reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		d.decode(node, into.Elem(), tag, at)
	case kind == reflect.Struct:
		d.decodeStruct(node, into, at)
	case kind == reflect.Map:
		d.decodeMap(node, into, tag, at)
	case kind == reflect.Slice:
		d.decodeList(node, into, tag, at)
	default:
		d.decodeScalar(node, into, tag, at)
	}
}

func (d *decoder) step(at *place) bool {
	if d.steps++; d.steps == maxSteps {
		at.onLine(at.line).failf("aliases expand to more than the limit of %d values; use fewer", maxSteps)
	}
	return d.steps < maxSteps
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// keysOf lists a struct's keys by field index. A field that is no key has "".
func keysOf(section reflect.Type) []string {
	keys := make([]string, section.NumField())
	for i := range keys {
		if key, _, _ := strings.Cut(section.Field(i).Tag.Get("yaml"), ","); key != "-" {
			keys[i] = key
		}
	}
	return keys
}

func (d *decoder) decodeStruct(node *yaml.Node, into reflect.Value, at *place) {
	section := into.Type()
	keys := keysOf(section)
	known := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return key == "" })
	if node.Kind != yaml.MappingNode && !isNull(node) {
		at.failf(`found %s where "key: value" lines belong; the keys are: %s`, describe(node), strings.Join(known, ", "))
		return
	}
	for _, e := range d.entries(node, at) {
		key, here := e.key.Value, at.add(e.key.Value, e.key.Line)
		switch i := slices.Index(keys, key); {
		case i >= 0:
			checkGuard(section, key, e.value, here)
			d.decode(e.value, into.Field(i), section.Field(i).Tag, here)
		case homes[key] != "" && section != reflect.TypeFor[Manifest]():
			here.failf("this key belongs elsewhere; write it as %s", homes[key])
		case strings.Contains(key, ":"):
			here.failf("unknown key; put a space after the colon")
		default:
			here.failf("unknown key; %s", suggest(key, "keys here", known))
		}
	}
	if c, ok := into.Addr().Interface().(checker); ok {
		c.check(at)
	}
}

func (d *decoder) decodeMap(node *yaml.Node, into reflect.Value, tag reflect.StructTag, at *place) {
	if node.Kind != yaml.MappingNode {
		at.failf(`found %s where "name: value" lines belong`, describe(node))
		return
	}
	for _, e := range d.entries(node, at) {
		value := reflect.New(into.Type().Elem()).Elem()
		d.decode(e.value, value, tag, at.add(e.key.Value, e.key.Line))
		if into.IsNil() {
			into.Set(reflect.MakeMap(into.Type()))
		}
		into.SetMapIndex(reflect.ValueOf(e.key.Value).Convert(into.Type().Key()), value)
	}
}

func (d *decoder) decodeList(node *yaml.Node, into reflect.Value, tag reflect.StructTag, at *place) {
	if node.Kind != yaml.SequenceNode {
		at.failf("found %s where a list belongs; write it as [a, b]", describe(node))
		return
	}
	if _, parsesItself := into.Addr().Interface().(setter); parsesItself {
		into.Set(reflect.MakeSlice(into.Type(), 0, 0)) // an empty list is not the word that nil stands for
	}
	for i, item := range node.Content {
		if !d.step(at) {
			return
		}
		into.Set(reflect.Append(into, reflect.Zero(into.Type().Elem())))
		d.decode(item, into.Index(i), tag, at.add(strconv.Itoa(i), item.Line))
	}
}

type entry struct{ key, value *yaml.Node }

// entries lists a mapping's keys with merges applied: its own keys win, then the first merge that has the key.
func (d *decoder) entries(mapping *yaml.Node, at *place) []entry {
	if d.merging[mapping] {
		at.failf("this section merges itself; remove the << line")
		return nil
	}
	d.merging[mapping] = true
	defer delete(d.merging, mapping)

	var own, merged []entry
	lines := map[string]int{}
	for i := 0; i+1 < len(mapping.Content) && d.step(at); i += 2 {
		key, value := resolve(mapping.Content[i]), mapping.Content[i+1]
		first, repeated := lines[key.Value]
		switch here := at.below(key.Value, key.Line); {
		case key.Kind != yaml.ScalarNode || key.Value == "":
			here.failf("a key must be a name")
		case pasteDamage(key) != "":
			here.failf("%s", pasteDamage(key))
		case key.ShortTag() == "!!merge":
			merged = append(merged, d.merge(resolve(value), here)...)
		case repeated:
			here.failf("this key is on line %d already; keep one of the two", first)
		default:
			lines[key.Value] = key.Line
			own = append(own, entry{key, value})
		}
	}
	for _, e := range merged {
		if !d.step(at) {
			break
		}
		if _, taken := lines[e.key.Value]; !taken {
			lines[e.key.Value] = e.key.Line
			own = append(own, e)
		}
	}
	return own
}

func (d *decoder) merge(value *yaml.Node, at *place) []entry {
	sources := []*yaml.Node{value}
	if value.Kind == yaml.SequenceNode {
		sources = value.Content
	}
	var merged []entry
	for _, source := range sources {
		if source = resolve(source); source.Kind != yaml.MappingNode {
			at.failf("only a section can be merged; write <<: *name")
			return nil
		}
		if !d.step(at) {
			return nil
		}
		merged = append(merged, d.entries(source, at)...)
	}
	return merged
}

// describe leaves the value out, since a misplaced one may be a secret.
func describe(node *yaml.Node) string {
	switch node.Kind {
	case yaml.MappingNode:
		return "a section"
	case yaml.SequenceNode:
		return "a list"
	default:
		return "a single value"
	}
}

func (d *decoder) decodeScalar(node *yaml.Node, into reflect.Value, tag reflect.StructTag, at *place) {
	if node.Kind != yaml.ScalarNode {
		at.failf("found %s where a single value belongs; if it is text, put it in quotes", describe(node))
		return
	}
	text := node.Value
	if choices := strings.Fields(tag.Get("oneof")); len(choices) > 0 && text != "" && !slices.Contains(choices, text) {
		at.failf("%s is not a choice; %s", quote(text), suggest(text, "choices", choices))
		return
	}
	if tag.Get("is") == "path" && text != "" {
		var err error
		text, err = d.paths.absolute(text)
		at.fail(err)
	}
	at.fail(setScalar(into, text))
	if tag.Get("is") == "positive" && into.IsZero() {
		at.failf("it must be more than 0; leave the key out for the default")
	}
}

// Numbers are always decimal, whatever YAML makes of 010, and may be in quotes.
var (
	wholeNumber = regexp.MustCompile(`^\+?\d+(_\d+)*(\.0{1,2})?$`)
	realNumber  = regexp.MustCompile(`^\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)
)

// setScalar takes text as it was typed: YAML's own typing would turn a version 1.10 into 1.1.
func setScalar(into reflect.Value, text string) error {
	if s, ok := into.Addr().Interface().(setter); ok {
		return s.Set(text)
	}
	switch {
	case into.Kind() == reflect.String:
		if strings.Contains(text, "\x00") {
			return errors.New("the text holds a NUL character; remove it")
		}
		into.SetString(text)
	case into.Kind() == reflect.Bool:
		i := slices.Index([]string{"true", "false", "yes", "no", "on", "off"}, strings.ToLower(text))
		if i < 0 {
			return fmt.Errorf("%s is not a choice; write true or false", quote(text))
		}
		into.SetBool(i%2 == 0)
	case into.CanInt():
		if !wholeNumber.MatchString(text) {
			return fmt.Errorf("%s is not a whole number of 0 or more; write digits only, such as 4096", quote(text))
		}
		digits, _, _ := strings.Cut(strings.ReplaceAll(text, "_", ""), ".")
		n, err := strconv.ParseInt(digits, 10, into.Type().Bits())
		if err != nil {
			return fmt.Errorf("%s is too large; write a smaller number", quote(text))
		}
		into.SetInt(n)
	case into.CanFloat():
		n, err := strconv.ParseFloat(text, 64)
		if err != nil || !realNumber.MatchString(text) || n > math.MaxInt32 {
			return fmt.Errorf("%s is not a number from 0 to %d; write one such as 2 or 0.5", quote(text), math.MaxInt32)
		}
		into.SetFloat(n)
	default:
		return fmt.Errorf("a value of type %s cannot be read", into.Type())
	}
	return nil
}
