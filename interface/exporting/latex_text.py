"""Any text as ASCII LaTeX that prints it literally, under T1 font encoding."""

import re
import unicodedata

MAX_UNBROKEN_LENGTH = 20  # characters; a longer word may break anywhere

# The fallback prints the character if the engine and font have it, and otherwise its code point.
UNICODE_MACRO = (
    r"\providecommand{\unicodechar}[1]"
    r'{\iftutex\iffontchar\font"#1 \symbol{"#1}\else[U+#1]\fi\else[U+#1]\fi}'
)

_TEXT_COMMANDS = {
    "\\": "textbackslash", "^": "textasciicircum", "~": "textasciitilde", "<": "textless", ">": "textgreater",
    "|": "textbar", '"': "textquotedbl", "'": "textquotesingle", "`": "textasciigrave",
    "ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE", "ø": "o", "Ø": "O", "ł": "l", "Ł": "L",
    "đ": "dj", "Đ": "DJ", "ð": "dh", "Ð": "DH", "þ": "th", "Þ": "TH", "ŋ": "ng", "Ŋ": "NG", "\u0131": "i",
    "\u2013": "textendash", "—": "textemdash", "\u2018": "textquoteleft", "\u2019": "textquoteright",
    "“": "textquotedblleft", "”": "textquotedblright", "„": "quotedblbase", "«": "guillemotleft",
    "»": "guillemotright", "¡": "textexclamdown", "¿": "textquestiondown", "…": "dots", "•": "textbullet",
    "·": "textperiodcentered", "°": "textdegree", "§": "S", "¶": "P", "©": "textcopyright", "®": "textregistered",
    "™": "texttrademark", "€": "texteuro", "£": "pounds", "¥": "textyen", "¢": "textcent", "‰": "textperthousand",
    "µ": "textmu", "¹": "textonesuperior", "²": "texttwosuperior", "³": "textthreesuperior", "½": "textonehalf",
    "¼": "textonequarter", "¾": "textthreequarters", "†": "dag", "ª": "textordfeminine", "º": "textordmasculine",
}  # fmt: skip
_MATH_COMMANDS = {
    "≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "±": "pm", "\u00d7": "times", "÷": "div", "∞": "infty",
    "→": "rightarrow", "←": "leftarrow", "↑": "uparrow", "↓": "downarrow", "ς": "varsigma",
    **{
        unicodedata.lookup(f"GREEK {'CAPITAL' if name.istitle() else 'SMALL'} LETTER {name.replace('mbd', 'md')}"): name
        for name in re.findall(
            r"\w+",
            "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi"
            " psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega",
        )
    },
}  # fmt: skip
_REPLACEMENTS = {
    **{character: "\\" + character for character in "&%$#_{}"},
    # Braces prevent ligatures, and keep a preceding command from reading an optional argument or a star.
    **{character: f"{{{character}}}" for character in "[]*"},
    **{character: rf"\{command}{{}}" for character, command in _TEXT_COMMANDS.items()},
    **{character: rf"$\{command}$" for character, command in _MATH_COMMANDS.items()},
    "\u2212": "$-$",
}
_ACCENTS = {
    "\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0304": "=", "\u0306": "u", "\u0307": ".",
    "\u0308": '"', "\u030a": "r", "\u030b": "H", "\u030c": "v", "\u0323": "d", "\u0326": "textcommabelow",
    "\u0327": "c", "\u0328": "k",
}  # fmt: skip


def escape_latex(text: str) -> str:
    """Runs of white space, including line breaks, become one space."""
    words = []
    for word in unicodedata.normalize("NFC", text).split():
        parts = [_escape_character(character) for character in word]
        is_long = len(word) > MAX_UNBROKEN_LENGTH or not all(map(is_typeset, word))
        words.append((r"\allowbreak{}" if is_long else "").join(parts))
    return re.sub(r"([-,])(?=\1)", r"\1\\kern0pt{}", " ".join(words))  # -- and ,, are ligatures


def is_typeset(character: str) -> bool:
    """Whether pdfLaTeX prints `character` itself, and not its code point."""
    return not _escape_character(character).startswith(r"\unicodechar")


def _escape_character(character: str) -> str:
    if character in _REPLACEMENTS:
        return _REPLACEMENTS[character]
    if " " <= character <= "~":
        return character
    base, *marks = list(unicodedata.normalize("NFD", character))
    if not (base.isascii() and base.isalpha() and set(marks) <= _ACCENTS.keys()):
        return rf"\unicodechar{{{ord(character):04X}}}"
    for mark in sorted(marks, key=unicodedata.combining, reverse=True):  # accents above the letter are innermost
        base = rf"\{_ACCENTS[mark]}{{{base}}}"
    return base
