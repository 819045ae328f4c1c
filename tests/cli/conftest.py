from tests.support.command_line import batonpass

__all__ = ["batonpass"]
