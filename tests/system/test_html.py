import pytest

from madang.system.html import convert_html


@pytest.mark.parametrize("markdown", [True, False])
@pytest.mark.parametrize(
    "html",
    [
        "<p style='display : none'>unseen<p>shown",
        "<p>shown</p><div style='color: red; DISPLAY:NONE !important'>unseen",
        "<span style='visibility: hidden'>unseen</span>shown",
        "<ul><li hidden>unseen<li>shown</ul>",
        "<table><tr hidden><td>unseen<tr><td>shown</table>",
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
def test_markup_that_is_never_closed_is_read_or_said_to_be_too_deep(opening):
    assert "bottom" in convert_html(opening * 50 + "bottom", markdown=True, url="http://food.test/").text
    text = convert_html(f"<p>top</p>{opening * 5000}bottom", markdown=True, url="http://food.test/").text
    assert text.startswith("top")
    assert text.endswith("nested too deeply.]")
