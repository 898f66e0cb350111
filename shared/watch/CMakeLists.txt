bulkhead_library(watch DEPS api ipc proto_messages)
