package text

// CurlyQuotes are the marks that word processors and chat programs put in place of " and '.
const CurlyQuotes = "“”„‘’‚«»"

// OddSpaces are characters that come with pasted text and look like a space, or like nothing.
const OddSpaces = "\u00a0\u2002\u2003\u2007\u2009\u200b\u200e\u200f\u202f\u2060\u3000\ufeff"
