"""Where logs are kept: what a store of your own implements, and export and import."""

from batonpass.stores.export import export_conversation, import_conversation
from batonpass.stores.protocol import ConversationInfo, Lease, Store

__all__ = ["ConversationInfo", "Lease", "Store", "export_conversation", "import_conversation"]
