import pytest

from madang.system.html import convert_html


@pytest.mark.parametrize("markdown", [True, False])
@pytest.mark.parametrize(
    "html",
    [
        "<p style='display : none'>unseen<p>shown",
        "<p>shown</p><div style='color: red; DISPLAY:NONE !important'>unseen",
        "<span style='visibility: hidden'>unseen</span>shown",
        "<p style='font-size:0'>unseen <b>unseen</b><p>shown",
        "<span style='FONT-SIZE: 0.0px !important'>unseen</span>shown",
        "<p style='opacity:0;color:transparent'>unseen<p>shown",
        "<div style='opacity:0;color:red'><p>unseen</div>shown",
        "<div style='font-size:0'>unseen<span class=column>shown</span></div>",
        "<p style='font-size:0.9em;opacity:0.5'>shown",
        "<div style='opacity:0;transform:translateY(9px)'>shown</div>",
        "<body style='opacity:0'>shown",
        "<ul><li hidden>unseen<li>shown</ul>",
        "<table><tr hidden><td>unseen<tr><td>shown</table>",
        "<table><tr><td hidden>unseen<td><table><tr><td>shown</table></table>",
        "<div hidden><div>unseen</div>unseen</div>shown",
        "<script>unseen</script><style>unseen</style><template>unseen</template><noscript>unseen</noscript>shown",
        "<meta name=description content='unseen\n\n---\n\nunseen'><!-- unseen -->shown",
    ],
)
def test_hidden_text_is_left_out(html, markdown):
    text = convert_html(html, markdown=markdown).text
    assert "shown" in text
    assert "unseen" not in text


def test_text_between_rules_and_in_forms_stays():
    assert convert_html("<hr><p>one</p><hr><form>two</form>", markdown=True).text == "---\n\none\n\n---\n\ntwo"


@pytest.mark.parametrize("opening", ["<div>", "<ul><li>", "<table><tr><td>", "<b><a href='http://['>", "<blockquote>"])
def test_markup_that_is_never_closed_is_read(opening):
    text = convert_html(f"<p>top</p>{opening * 5000}bottom", markdown=True, url="http://food.test/").text
    assert text.startswith("top")
    assert "bottom" in text


@pytest.mark.parametrize("markdown", [True, False])
@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("10m<sup>2</sup>", "10m^2^"),
        ("<del>9,000원</del> 7,000원", "~~9,000원~~ 7,000원"),
        ("<ul><li><input type=checkbox checked> a<li><input type=checkbox> b</ul>", "- [x] a\n- [ ] b"),
        ("<p><input type=radio checked>a <input type=checkbox>b", "[x] a [ ] b"),
        (
            "<table><tr><td>menu</td><td><table><tr><th>a<th>b<tr><td>1<td>2</table></td></tr></table>",
            "menu\n\n| a | b |\n| --- | --- |\n| 1 | 2 |",
        ),
        ("<ol><li>a<ul><li>b</ul></ol>", "1. a\n   - b"),
        (
            "<table><tr><th>a<th>b<th>c<tr><td rowspan=2>1<td>2<td>3<tr><td>5<td>6<tr><td colspan=2>7<td>9</table>",
            "| a | b | c |\n| --- | --- | --- |\n| 1 | 2 | 3 |\n| 1 | 5 | 6 |\n| 7 | 7 | 9 |",
        ),
    ],
)
def test_markup_that_changes_the_meaning_stays(html, text, markdown):
    assert convert_html(html, markdown=markdown).text == text


def test_links_are_made_whole_and_one_that_is_broken_costs_nothing():
    html = "<a href='../b?q=1'>b</a> <a href='http://['>c</a> <a href=//cdn.test/d>d</a> <a href=/e>e</a>"
    text = convert_html(html, markdown=True, url="https://food.test/x/y/a.html").text
    assert convert_html("<base href='http://['>top", markdown=True, url="https://food.test/").text == "top"
    assert text == "[b](https://food.test/x/b?q=1) [c](http://[) [d](https://cdn.test/d) [e](https://food.test/e)"


def test_a_table_with_merged_cells_keeps_its_links_and_marks():
    html = "<table><tr><th colspan=2>공지<tr><td><a href=/1>휴무</a><td><del>9</del> 7m<sup>2</sup></table>"
    text = convert_html(html, markdown=True, url="https://food.test/").text
    assert text.endswith("| [휴무](https://food.test/1) | ~~9~~ 7m^2^ |")


def test_plain_text_has_no_other_markup():
    html = "<title>t</title><h1>a</h1><h2><b>b</b></h2><p>2026. 1. 3. <a href=/x>c</a><pre>1\\. x\n  y</pre>"
    assert convert_html(html, markdown=False).text == "a\n\nb\n\n2026. 1. 3. c\n\n1\\. x\n  y"
