# bulkhead_program adds this to each program of a static build. Other builds only compile it.
add_library(standalone OBJECT standalone.cc)
target_link_libraries(standalone PRIVATE OpenSSL::Crypto)
_bulkhead_configure(standalone)
