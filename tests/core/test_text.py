import random

import pytest

from stepwell import InvalidInputError
from stepwell.core.text import decode_text, estimate_tokens

MIXED = "# Café\n\nRefund 返金 within 30 days 🙂\n"
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1\0\0\0\1\x08\6\0\0\0\x1f\x15\xc4\x89"


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_unicode_reads_alike_however_it_was_saved(encoding, line_end):
    assert decode_text(MIXED.replace("\n", line_end).encode(encoding), "a.md") == MIXED


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Café"),
        ("cp1252", "Le remboursement de 20 € a déjà été effectué à Zürich, après vérification."),
        ("cp1252", "The “refund” window isn\u2019t 30 days"),
        ("cp1252", "Não há informação sobre ações"),
        ("cp932", "name,team\n山田太郎,営業部\n佐藤花子,お客様サポート\n"),
        ("mac-roman", "Remboursement déjà effectué à Zürich"),
        ("cp1250", "Zwrot pieniędzy następuje w ciągu trzydziestu dni od złożenia zamówienia."),
        ("cp1251", "Возврат денег возможен после проверки."),
        ("cp932", "返金は購入から三十日以内に受け付けます。"),
        ("iso2022_jp", "返金は購入から三十日以内に受け付けます。"),
        ("gb18030", "name,city\n张三,北京\n李四,上海\n"),
        ("big5", "退款申請必須在購買後三十天內提交。"),
        ("cp949", "환불은 구매 후 삼십일 이내에 가능합니다."),
    ],
)
def test_legacy_encodings_are_recognised(encoding, text):
    assert decode_text(text.encode(encoding), "a.txt") == text


def test_one_accent_late_in_a_long_file_is_read():
    text = "plain line\n" * 50_000 + "Zürich\n"
    assert decode_text(text.encode("cp1252"), "a.txt") == text


@pytest.mark.parametrize(
    "data",
    [
        *(text.encode("cp1252") for text in ("10 m³ at 5°C ±2", "Terms\n" + "\u2013" * 8, "“…”")),
        "name,city\nTaro,東京\n".encode("cp932"),
        "Größe: ".encode() + b"5 \x80",
    ],
)
def test_few_letters_that_fit_several_encodings_are_refused(data):
    with pytest.raises(InvalidInputError, match=r"a\.txt .* Save it again as UTF-8"):
        decode_text(data, "a.txt")


@pytest.mark.parametrize(
    "text",
    [
        *("BMW,München\n", "ID3 tags", "GIF89a", "a +AGE- b ~{x~}", "\x1b[2J é", "é", ""),
        *('<meta charset="iso-8859-1">café', '<meta charset="gbk">返金', "# coding: latin-1\né"),
        "plain line\n" * 50_000 + "Zürich\n",
    ],
    ids=lambda text: text[:20],
)
def test_utf8_is_never_taken_for_anything_else(text):
    assert decode_text(text.encode(), "a.txt") == text


def test_accents_are_composed_and_marks_dropped():
    assert decode_text("\ufeff\ufeffCafe\u0301\n\x1a".encode(), "a.txt") == "Café\n"


@pytest.mark.parametrize(
    "data",
    [random.Random(1).randbytes(4000), PNG, b"\xff\xfea\0b"],
)
def test_what_is_not_text_is_refused_by_name(data):
    with pytest.raises(InvalidInputError, match=r"notes\.txt .* UTF-8"):
        decode_text(data, "notes.txt")


def test_dense_text_is_not_counted_like_prose():
    assert estimate_tokens("Refunds are paid within thirty days.") == 7
    assert estimate_tokens("退款申请必须在三十天内提交") >= 13
    assert estimate_tokens("a[i]=b[j]+f(x,y);") == 17


def test_a_declared_encoding_is_believed():
    text = '<meta charset="iso-8859-15"><p>5 €</p>'
    assert decode_text(text.encode("iso-8859-15"), "a.html") == text
