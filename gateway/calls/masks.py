"""Replacing personal data with placeholders. It is one way: nothing can put the data back."""

import re
from collections.abc import Callable
from typing import Any

from gateway.settings.root import Masking

_PLACEHOLDER = re.compile(r"(?:\[|%5B)\s*masked\s*(?::|%3A)", re.IGNORECASE)
# Full-width forms and no-break spaces are searched as their plain twins. Each stays one character, so places hold.
_PLAIN = {code: code - 0xFEE0 for code in (*range(0xFF10, 0xFF1A), *map(ord, "＋－＠．（）Ｘｘ"))}
_PLAIN |= dict.fromkeys(map(ord, "\u00a0\u2007\u2009\u202f\u3000"), ord(" "))
_PLAIN |= dict.fromkeys(range(0x2010, 0x2014), ord("-"))
_AFTER_ESCAPE = r"(?<=%[0-9A-F]{2})|(?<=\\[nrt])"
# Not `\b`, which sees no boundary between a Chinese word and a digit.
_START = rf"(?=[\d+(%])(?:(?<![0-9A-Za-z_])(?<!\d[.-])|{_AFTER_ESCAPE}|(?<=(?i:tel)))"
_END = r"(?![0-9A-Za-z_]|[.-]\d)"
_LETTER = "A-Za-z0-9\u00c0-\u024f"
_MOBILE = r"1[3-9]\d[ -]?\d{4}[ -]?\d{4}"
# A JSON number is far more often an id or an amount, so it is masked only under a key like these.
_TELLING_KEY = re.compile(r"phone|mobile|(?<![a-z])(?:tel|pan)(?![a-z])|card(?!in)|id_?n(?:o|um)|电话|手机|卡号|证")
# Under these, any run of digits of the right length is a phone number, whatever its country.
_PHONE_KEY = re.compile(
    r"(?<![a-z])(?:(?:tele|cell|mobile|home|work)?phone|mobile|tel|fax|msisdn)s?"
    r"(?:[_ -]?(?:numbers?|num|no))?[_ -]?\d?$|(?:电话|手机)(?:号码?)?$"
)
_ANY_PHONE = re.compile(r"\+?\(?\d(?:[ ().-]{0,2}\d){6,14}")
_NOT_PLAIN = re.compile(f"[{''.join(map(chr, _PLAIN))}]")
# Most text has neither of these, and is passed over quickly.
_EMAIL_SIGN, _NUMBER_SIGN = re.compile("@|%40"), re.compile(r"\d(?:[ ().-]{0,2}\d){6}")
_INNER_KEYS = ("number", "value", "号码")


def _passes_luhn(text: str) -> bool:
    digits = [int(character) for character in reversed(text) if character.isdecimal()]
    total = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    # No card begins with 20 or 21, and many order numbers begin with a year.
    return 13 <= len(digits) <= 19 and 22 <= int(text[:2]) <= 69 and total % 10 == 0


def _is_chinese_id(text: str) -> bool:
    """ISO 7064 MOD 11-2, and a month and a day that can be."""
    text = text.replace(" ", "")
    values = [10 if character in "xX" else int(character) for character in text]
    total = sum(value * 2 ** (17 - place) for place, value in enumerate(values))
    return total % 11 == 1 and 1 <= int(text[10:12]) <= 12 and 1 <= int(text[12:14]) <= 31


def _always(_text: str) -> bool:
    return True


# In this order, so that a longer number is not taken apart by a shorter kind.
_KINDS: dict[str, tuple[str, Callable[[str], bool]]] = {
    "email": (
        rf"(?:(?<![{_LETTER}._+%-])|(?<=%[0-9A-F]{{2}})|(?<=%)(?![0-9A-F]{{2}}))"
        rf"[{_LETTER}._+-](?:[{_LETTER}._+'-]|%2B){{0,63}}"
        rf"(?:@|%40)(?![1-4]x\.(?:png|jpe?g|gif|webp|svg))(?:[{_LETTER}-]{{1,63}}\.){{1,8}}[A-Za-z]{{2,24}}",
        _always,
    ),
    "chinese_id": (_START + r"\d{6} ?\d{8} ?\d{3}[\dXx]" + _END, _is_chinese_id),
    "card": (
        _START + r"(?:\d{13,19}|\d{4}([ -])\d{6}\1\d{4,5}|\d{4}(?:[ -]\d{4}){3}(?:[ -]\d{3}(?![\d/]))?)" + _END,
        lambda text: _passes_luhn(text) or _passes_luhn(text[:19]),
    ),
    "phone": (
        _START
        # International, but not a signed amount, a coordinate or a time zone.
        + r"(?:(?:\+|%2B)(?!\d{4,}\.\d|\d{1,3}\.\d{1,8}(?![\d.]))[1-9](?:[ ().-]{0,2}\d){7,14}"
        + rf"|(?:(?:00)?86[ -]?)?{_MOBILE}(?:-{_MOBILE})?"  # Chinese mobiles.
        + r"|(?:0\d{2,3}-|\(0\d{2,3}\) ?)\d{3,4}[ -]?\d{4}"  # Chinese landlines.
        + r"|(?:1[ .-])?(?:\([2-9]\d\d\) ?|[2-9]\d\d[ .-])\d{3}[ .-]\d{4}(?:x\d{1,5})?"  # North American.
        + r"|(?<!\+)0\d{2,4} \d{3,4} ?\d{3,4})"  # With a trunk zero, as in Britain.
        + _END,
        _always,
    ),
}


def has_placeholder(text: str) -> bool:
    return _PLACEHOLDER.search(text) is not None


class Masker:
    """Masks the configured kinds of personal data in text and in JSON values."""

    def __init__(self, settings: Masking) -> None:
        kinds = [(name, *_KINDS[name]) for name in _KINDS if name in settings.kinds]
        self._own = [(name, re.compile(pattern)) for name, pattern in settings.patterns.items()]
        self._kinds = [(name, re.compile(pattern), check) for name, pattern, check in kinds]
        self._masks_phones = "phone" in settings.kinds

    def text(self, text: str) -> str:
        for name, pattern in self._own:
            text = _replace(text, text, name, pattern, _always)
        plain = _plain(text)
        has_email, has_number = _EMAIL_SIGN.search(plain), _NUMBER_SIGN.search(plain)
        for name, pattern, check in self._kinds:
            if has_email if name == "email" else has_number:
                text = _replace(text, _plain(text), name, pattern, check)
        return text

    def value(self, value: Any, key: str = "") -> Any:
        if isinstance(value, str):
            return self._field(value, key)
        if isinstance(value, list):
            return [self.value(item, key) for item in value]
        if isinstance(value, dict):
            masked: dict[str, Any] = {}
            for name, item in value.items():
                shown, inner = self.text(name), key if key and name in _INNER_KEYS else _words(name)
                masked[f"{shown} {len(masked)}" if shown in masked else shown] = self.value(item, inner)
            return masked
        if isinstance(value, int | float) and (_TELLING_KEY.search(key) or _PHONE_KEY.search(key)):
            # A spreadsheet's export makes floats of them, and Java writes those with an exponent.
            digits = re.sub(r"\.0+$", "", str(float(value) if re.search(r"\d[eE]", str(value)) else value))
            if "." not in digits and (shown := self._field(digits, key)) != digits:
                return shown
        return value

    def _field(self, text: str, key: str) -> str:
        text = self.text(text)
        is_phone = self._masks_phones and _ANY_PHONE.fullmatch(_plain(text).strip()) and _PHONE_KEY.search(key)
        return "[masked:phone]" if is_phone else text


def masked(settings: Masking | None, text: str) -> str:
    return Masker(settings).text(text) if settings else text


def _plain(text: str) -> str:
    return text.translate(_PLAIN) if not text.isascii() and _NOT_PLAIN.search(text) else text


def _words(key: str) -> str:
    return key if key.islower() else re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower()


def _replace(text: str, searched: str, name: str, pattern: re.Pattern[str], check: Callable[[str], bool]) -> str:
    """`searched` has the same length as `text`, which stays as it is outside the matches."""
    parts, end = [], 0
    for match in pattern.finditer(searched):
        if match[0] and check(match[0]):
            parts += [text[end : match.start()], f"[masked:{name}]"]
            end = match.end()
    return "".join(parts) + text[end:]
