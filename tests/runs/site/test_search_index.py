from phenokin.runs.site.search_index import extract_sections

PAGE = """<nav>menu</nav><article><section id="top"><h1>Page<a class="headerlink">#</a></h1>
<p>one</p><p>t<b>wo</b></p><script>code</script><section id="part"><h2>Part</h2><p>three</p>
<dl class="py"><dt class="sig" id="pk.read">read(source)</dt><dd>four</dd></dl>
<dl><dt id="term-visit">visit</dt><dd>five</dd><dt id="term-stay">stay</dt><dd>six</dd></dl>
</section></section></article>"""


def test_sections_hold_only_their_own_visible_text():
    sections = extract_sections(PAGE, "a.html")
    assert {(section["path"], section["page"]) for section in sections} == {("a.html", "Page")}
    assert [(section["anchor"], section["heading"], section["text"]) for section in sections] == [
        ("top", "Page", "one two"),
        ("part", "Part", "three"),
        ("pk.read", "pk.read", "read(source) four"),
        ("term-visit", "visit", "five"),
        ("term-stay", "stay", "six"),
    ]
