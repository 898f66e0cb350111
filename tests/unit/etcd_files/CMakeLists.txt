bulkhead_test(etcd_files_test LABEL unit DEPS etcd_file_builders)
