"""These word lists let `terms` tell a longer term from an answer beside harmless words."""

import regex


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


ARTICLES = _set("a an the el la los las le les un une una uno um uma o il lo der die das ein eine")
COPULAS = _set(
    "is are was were be it's that's they're called named es son est sont ist sind é è это 是 为 為"
)
GRAMMAR = (
    ARTICLES
    | COPULAS
    | _set(
        """about above across after again against all almost along alone already also although
        always am among and another any anyway anywhere around as at because been before being
        behind below between both but by can cannot could despite did do does due during each
        either else enough even ever every everywhere for from had has have he hence her here him
        himself herself his how however i if in indeed inside instead into it its itself just
        least less like made many may maybe me might more most much must my near no nor not now
        nowhere of often on once one only onto or other our out outside over overall per perhaps
        please plus quite rather she should since so some sometimes somewhat still such than that
        their them then there therefore these they this those though through throughout thus to
        today too toward under unless until up upon us very via we well what when whenever where
        whereas whether which while who whom whose why will with within without would yes yet you
        your aka okay ok
        de del du des da di do van von y et und e en em im con com avec mit por para par pour für
        que qui che и в на
        的 了 在 于 於 和 与 與 即 叫 做 作 称 稱 选 選 案 答 有 属 屬 很 最 就 都 也 吧 啊 呢 哦
        位 因 用 由 从 從 到 对 對 这 這 那 个 個 种 種 该 該 常 较 較"""
    )
)
"""Grammar words bound a term, and are no part of it."""

VERBS = _set(
    """absorb appear become became breathe come came contain eat fit form get give gave hold keep
    know lie live look make mean need pick produce remain say see seem serve sit sound stand stay
    take turn use win won work wrote written choose chose guess think believe select"""
)
PLACES = _set(
    """bay canal cape city continent country county desert falls gulf island islands isle lake
    mount mountain mountains mt ocean peninsula province region river sea state strait town valley
    市 省 州 县 縣 国 國 都 府 県 河 江 山 湖 海 洋 岛 島"""
)
"""Place words say what kind of place a name stands for."""
KINDS = _set(
    """animal answer atom atoms capital category cell cells choice class color colored colour
    coloured company content currency day direction dynasty element empire era family force gas
    genre group kingdom label language letter metal method mineral molecule molecules month muscle
    name number option organ period planet process republic season sentiment shape species star
    symbol system tone type unit word issue problem question request
    co corp corporation inc jr ltd sr
    星 语 語 文 色 气 氣 元 素 朝 代 先"""
)
"""These words say what kind of thing the answer is, as in "oxygen gas" and "the planet Mars"."""
DESCRIPTIONS = _set(
    """actual ancient correct elemental famous final fresh gaseous human liquid mighty modern
    molecular ordinary plain pure regular simple solid typical"""
)
"""These adjectives do not change an answer, as in "pure gold"."""
COLORS = _set("black blue brown gray green grey orange pink purple red violet white yellow")
SHADES = _set("bright dark deep golden light pale rich vibrant vivid")

DISTANCES = _set("almost less near no outside without")
"""These words deny an answer that they stand before, though not always in mid-sentence."""
PREFIXES = _set("anti artificial deputy ex fake mock non pseudo quasi semi un vice 副 反 伪 偽")
"""Prefixes make another thing of whatever follows them."""
COMPASS = regex.compile(r"(?:(?:north|south)(?:east|west)?|east|west)(?:ern)?|central")
NAME_PREFIXES = _set(
    "baja equatorial fort inner latin little lower new nova outer port saint san santa st upper"
)
"""Name prefixes, and the points of the compass, make another place of a place."""
REGIONS = _set("africa asia europe atlantic pacific")
"""A region stays the same answer after a point of the compass: North Africa is in Africa."""
NATIONALITY = regex.compile(r"\w{2,}(?:ese|ish|ian|can)|dutch|french|greek|swiss")
COMPOUND = regex.compile(
    r"\w*(?:ox|chlor|fluor|brom|iod|hydr|nitr|carb|carbon|cyan|sulf|sulph|phosph|silic|acet)"
    r"(?:ide|ate|ite)s?|acid|free"
)
"""These words make another thing of whatever precedes them, as in "carbon dioxide"."""

ADJECTIVE = regex.compile(rf"\w{{3,}}(?:al|ic|ive|ous|ful|[ai]ble|less)|safe|{'|'.join(COLORS)}")
"""A noun after one of these adjectives does not change it, as in "a yellow fruit"."""

ASKS_FOR_A_PERSON = regex.compile(
    r"\bwho(?:m|se)?\b|\b(?:which|what|name the)(?: is the| was the)?(?: \w+){0,2}? (?:person|man"
    r"|woman|king|queen|poet|president|(?!riv|wat|numb|col|pow|oth|lett)\w{3,}(?:ist|[eo]r|ian))\b"
    r"|[谁誰]|\b(?:quién|quem|wer|кто)\b"
)
ASKS_FOR_A_PLACE = regex.compile(
    r"\bwhere\b|\b(?:which|what|name the)(?: is the)?(?: \w+)? (capital|city|country|state)\b"
)
