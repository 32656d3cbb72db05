# The SelfAttention operator.
hostattn_add_test(operator_test SOURCES operator_test.cpp operator_rules_test.cpp operator_case.cpp)
