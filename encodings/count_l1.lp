\ A big-M model written by milpverify. X_i is input i.
\ The optimum is the least count+l1 cost of an attack. If it is infeasible, there is none.
Minimize
 objective: + 1.0 changed_0 + 1.0 changed_1 + 2.0 l1_share_0
Subject To
 if_kept_0: + 1.0 up_0 + 1.0 down_0 - 1.0 changed_0 <= 0.0
 if_kept_1: + 1.0 up_1 + 1.0 down_1 - 1.0 changed_1 <= 0.0
 l1_0: + 0.5 up_0 + 0.5 up_1 + 0.5 down_0
    + 0.5 down_1 - 1.0 l1_share_0 <= 0.0
 goal_0: - 0.75 up_0 - 1.0 up_1 + 0.75 down_0
    + 1.0 down_1 - 1.0 margin_0 <= -0.875
 define_X_0: - 1.0 up_0 + 1.0 down_0 + 1.0 X_0 = 0.0
 define_X_1: - 1.0 up_1 + 1.0 down_1 + 1.0 X_1 = 0.0
Bounds
 0.0 <= up_0 <= 1.0
 0.0 <= up_1 <= 1.0
 0.0 <= down_0 <= 1.0
 0.0 <= down_1 <= 1.0
 0.0 <= changed_0 <= 1.0
 0.0 <= changed_1 <= 1.0
 0.0 <= l1_share_0 <= 1.0
 -1.0 <= margin_0 <= 0.0
 -1.0 <= X_0 <= 1.0
 -1.0 <= X_1 <= 1.0
General
 changed_0
 changed_1
End
