package markdown

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/charmbracelet/x/ansi"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	gfm "github.com/yuin/goldmark/extension/ast"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/text"
	"github.com/yuin/goldmark/util"
)

// Without the transformer for link references, their definitions stay on the screen as text.
var sharedParser = sync.OnceValue(func() parser.Parser {
	return parser.NewParser(
		parser.WithBlockParsers(parser.DefaultBlockParsers()...),
		parser.WithInlineParsers(parser.DefaultInlineParsers()...),
		parser.WithParagraphTransformers(util.Prioritized(extension.NewTableParagraphTransformer(), 200)),
		parser.WithASTTransformers(util.Prioritized(extension.NewTableASTTransformer(), 0)),
	)
})

// narrowest is the width at which nesting stops indenting.
const narrowest = 8

// renderer shows HTML and entities as they are written, so that none can become a control character.
type renderer struct {
	source []byte
	colour bool
}

func render(source []byte, width int, colour bool) []string {
	return renderer{source, colour}.blocks(sharedParser().Parse(text.NewReader(source)), max(width, narrowest), true)
}

// paint styles each word alone, so that a row holds the whole of its styles wherever it is broken.
func (r renderer) paint(style ansi.Style, text string) string {
	if !r.colour || len(style) == 0 {
		return text
	}
	words := strings.Split(text, " ")
	for i, word := range words {
		if word != "" {
			words[i] = style.Styled(word)
		}
	}
	return strings.Join(words, " ")
}

var (
	faint     = ansi.Style{}.Faint()
	codeStyle = ansi.Style{}.ForegroundColor(ansi.Cyan)
)

// code leaves a long line for the terminal to wrap, so that it can be copied.
func (r renderer) code(line string) string {
	if line = expandTabs(line); r.colour && line != "" {
		line = codeStyle.Styled(line)
	}
	return "  " + line
}

func expandTabs(text string) string { return strings.ReplaceAll(text, "\t", "    ") }

func (r renderer) blocks(parent ast.Node, width int, apart bool) (rows []string) {
	for node := parent.FirstChild(); node != nil; node = node.NextSibling() {
		if apart && len(rows) > 0 {
			rows = append(rows, "")
		}
		rows = append(rows, r.block(node, width)...)
	}
	return rows
}

func (r renderer) block(node ast.Node, width int) (rows []string) {
	switch node := node.(type) {
	case *ast.Heading:
		marks := r.paint(faint, strings.Repeat("#", node.Level))
		return wrap(marks+" "+r.inline(node, ansi.Style{}.Bold()), width)
	case *ast.Paragraph, *ast.TextBlock:
		return wrap(r.inline(node, nil), width)
	case *ast.ThematicBreak:
		return []string{r.paint(faint, strings.Repeat("─", min(width, 40)))}
	case *ast.Blockquote:
		bar := r.paint(faint, "▎") + " "
		return r.nested(node, bar, bar, width, true)
	case *ast.List:
		number := node.Start
		for item := node.FirstChild(); item != nil; item, number = item.NextSibling(), number+1 {
			mark := "• "
			if node.IsOrdered() {
				mark = fmt.Sprintf("%d. ", number)
			}
			if !node.IsTight && len(rows) > 0 {
				rows = append(rows, "")
			}
			rows = append(rows, r.nested(item, mark, strings.Repeat(" ", ansi.StringWidth(mark)), width, !node.IsTight)...)
		}
		return rows
	case *gfm.Table:
		return r.table(node, width)
	}
	lines := string(node.Lines().Value(r.source))
	if html, ok := node.(*ast.HTMLBlock); ok && html.HasClosure() {
		lines += string(html.ClosureLine.Value(r.source))
	}
	for line := range strings.Lines(lines) {
		rows = append(rows, r.code(strings.TrimSuffix(line, "\n")))
	}
	return rows
}

func (r renderer) nested(node ast.Node, first, others string, width int, apart bool) []string {
	inner := width - ansi.StringWidth(first)
	if inner < narrowest {
		return r.blocks(node, width, apart)
	}
	rows := r.blocks(node, inner, apart)
	if len(rows) == 0 {
		return []string{first}
	}
	for i := range rows {
		rows[i], first = first+rows[i], others
	}
	return rows
}

// table aligns the columns if they fit. Otherwise each row becomes lines of "heading: cell".
func (r renderer) table(table *gfm.Table, width int) (rows []string) {
	const gap = "  "
	var cells [][]string
	widths, total := make([]int, len(table.Alignments)), 0
	for row, style := table.FirstChild(), (ansi.Style{}.Bold()); row != nil; row, style = row.NextSibling(), nil {
		var texts []string
		for cell := row.FirstChild(); cell != nil && len(texts) < len(widths); cell = cell.NextSibling() {
			text := expandTabs(r.inline(cell, style))
			widths[len(texts)] = max(widths[len(texts)], ansi.StringWidth(text))
			texts = append(texts, text)
		}
		cells = append(cells, texts)
	}
	for _, w := range widths {
		total += w + len(gap)
	}
	if total -= len(gap); total > width && len(cells) > 1 {
		for _, texts := range cells[1:] {
			for i, text := range texts[:min(len(texts), len(cells[0]))] {
				if text != "" {
					rows = append(rows, wrap(ansi.Truncate(cells[0][i], width, "…")+": "+text, width)...)
				}
			}
			rows = append(rows, "")
		}
		return rows
	}
	for _, texts := range cells {
		for i, text := range texts {
			if pad := strings.Repeat(" ", widths[i]-ansi.StringWidth(text)); table.Alignments[i] == gfm.AlignRight {
				texts[i] = pad + text
			} else {
				texts[i] = text + pad
			}
		}
		rows = append(rows, strings.TrimRight(strings.Join(texts, gap), " "))
	}
	return slices.Insert(rows, 1, r.paint(faint, strings.Repeat("─", min(total, width))))
}

func (r renderer) inline(parent ast.Node, style ansi.Style) string {
	const mostStyles = 8
	style = slices.Clip(style[:min(len(style), mostStyles)])
	var out strings.Builder
	for node := parent.FirstChild(); node != nil; node = node.NextSibling() {
		switch node := node.(type) {
		case *ast.Text:
			value := node.Value(r.source)
			if !node.IsRaw() {
				value = util.UnescapePunctuations(value)
			}
			out.WriteString(r.paint(style, strings.ReplaceAll(string(value), "\n", " ")))
			// Models mean the lines that they write.
			if node.SoftLineBreak() || node.HardLineBreak() {
				out.WriteString("\n")
			}
		case *ast.CodeSpan:
			if code := r.inline(node, slices.Concat(style, codeStyle)); r.colour {
				out.WriteString(code)
			} else {
				out.WriteString("`" + code + "`")
			}
		case *ast.Emphasis:
			if node.Level == 1 {
				out.WriteString(r.inline(node, style.Italic(true)))
			} else {
				out.WriteString(r.inline(node, style.Bold()))
			}
		case *ast.Link:
			out.WriteString(r.inline(node, style) + r.paint(faint, " ("+string(node.Destination)+")"))
		case *ast.Image:
			out.WriteString(r.inline(node, style) + r.paint(faint, " ("+string(node.Destination)+")"))
		case *ast.AutoLink:
			out.Write(node.Label(r.source))
		case *ast.RawHTML:
			out.Write(node.Segments.Value(r.source))
		default:
			out.WriteString(r.inline(node, style))
		}
	}
	return out.String()
}

func wrap(text string, width int) []string {
	return strings.Split(ansi.Wrap(expandTabs(text), width, ""), "\n")
}
