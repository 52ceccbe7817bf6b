from robomme_data.core.notices import merge_notices


def test_a_statement_is_said_once_after_its_subjects():
    notices = ["a: is empty.", "b: has no seed: see c.", "c: is empty.", "a: is empty.", "No subject."]
    assert merge_notices(notices) == ["a, c: is empty.", "b: has no seed: see c.", "No subject."]


def test_a_long_list_of_subjects_is_counted():
    folder = "/data" * 10
    notices = [f"{folder}/{number}: is empty." for number in range(90)]
    assert merge_notices(notices) == [f"{folder}/0 and 89 more: is empty."]


def test_statements_that_differ_in_details_are_shown_unless_there_are_many():
    notices = [f"task_{n}: episode 0-{n},7 has no instruction, so its task is 'task {n}'." for n in range(16)]
    assert merge_notices(notices[:3]) == notices[:3]
    assert merge_notices([*notices, "task_3: is empty."]) == [
        f"{notices[0]} The result (--json) has 15 more notices like this one.",
        "task_3: is empty.",
    ]
