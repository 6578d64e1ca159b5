from loopbook.console.text import escape_json_control_characters


def test_control_characters_in_json_become_json_escapes():
    assert escape_json_control_characters('"a\x9b\u202e\x7f\U000e0041"') == '"a\\u009b\\u202e\\u007f\\udb40\\udc41"'
