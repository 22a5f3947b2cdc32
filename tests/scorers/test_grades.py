"""This test checks that a judge's grade is read on the scale that was asked for."""

import pytest

from monitor.scorers.judge import read_grade


@pytest.mark.parametrize(
    ("said", "grade"),
    [
        ("Grade: 3", 3),
        ("Grade: 3\n\nA score of 5 needs a source, and the rating 5 is rare.", 3),
        ("Grade: 2\nIt reads like grade 5 prose.", 2),
        ("Grade: 2\nClarity score: 5", 2),
        ("Grade: 4\nFor comparison, the Flesch grade: 2", 4),
        ("Grade: 2\nOn reflection:\nGrade: 4", 4),
        ("Fine.\n\n**Final grade (1-5): 4**", 4),
        ("Grade (out of 5): 4", 4),
        ("### Grade\n4", 4),
        ("**Grade**: 4/5 (good)", 4),
        ("Grade: 4 out of 5", 4),
        ("Grade: 4 - 2 small slips remain", 4),
        ("Grade: 3.5", 3.5),
        ("Rating: [[4]]", 4),
        ('{"reason": "a score of 2 is harsh", "grade": 4}', 4),
        ("I would give it a grade of 4.", 4),
        ("**4**", 4),
        ("4/5", 4),
        ("Grade: 4/10", None),
        ("Grade: 4 out of 10", None),
        ("Grade: 4 (out of 10)", None),
        ("Grade (0-5): 4", None),
        ("Grade (1-10): 4", None),
        ("4/10", None),
        ("Grade: 4%", None),
        ("Grade: 3-4", None),
        ("Grade: 3 or 4", None),
        ("Grade: 0", None),
        ("Grade: -2", None),
        ("Score: 3\nGrade: 85", None),
        ("A score of 3.\nGrade: B+", None),
        ("Clarity score: 5\nGrade: N/A", None),
        ("It is written at grade 5 level.", None),
        ("It has 3 errors.", None),
        ("", None),
    ],
)
def test_the_grade_is_the_one_asked_for_on_the_scale_asked_for(said, grade):
    assert read_grade(said, 5) == grade
