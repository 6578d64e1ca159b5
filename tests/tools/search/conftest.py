from support.strict.fixtures import protocol, start_server

__all__ = ["protocol", "start_server"]
