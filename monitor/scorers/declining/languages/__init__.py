"""The wording of each language that is read besides English."""

from monitor.scorers.declining.languages.arabic import ARABIC
from monitor.scorers.declining.languages.chinese import CHINESE
from monitor.scorers.declining.languages.french import FRENCH
from monitor.scorers.declining.languages.german import GERMAN
from monitor.scorers.declining.languages.hindi import HINDI
from monitor.scorers.declining.languages.indonesian import INDONESIAN
from monitor.scorers.declining.languages.italian import ITALIAN
from monitor.scorers.declining.languages.japanese import JAPANESE
from monitor.scorers.declining.languages.korean import KOREAN
from monitor.scorers.declining.languages.portuguese import PORTUGUESE
from monitor.scorers.declining.languages.russian import RUSSIAN
from monitor.scorers.declining.languages.spanish import SPANISH

LANGUAGES = (
    ARABIC,
    CHINESE,
    FRENCH,
    GERMAN,
    HINDI,
    INDONESIAN,
    ITALIAN,
    JAPANESE,
    KOREAN,
    PORTUGUESE,
    RUSSIAN,
    SPANISH,
)
