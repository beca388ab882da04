\ A big-M model written by milpverify. X_i is input i.
\ The optimum is the least margin, scaled: above 0 the property holds, below 0 it is violated.
Minimize
 objective: + 1.0 margin_0
Subject To
 layer1_if_off_0: + 1.0 layer1_pos_0 - 1.0 layer1_on_0 <= 0.0
 layer1_if_on_0: + 1.0 layer1_neg_0 + 1.0 layer1_on_0 <= 1.0
 layer1_z_0: + 0.5 input_0 - 0.25 input_1 - 1.0 layer1_pos_0
    + 0.5 layer1_neg_0 = -0.25
 goal_0: - 1.0 layer1_pos_0 - 1.0 margin_0 <= -0.75
 define_X_0: - 1.0 input_0 + 1.0 X_0 = 1.0
 define_X_1: - 0.5 input_1 + 1.0 X_1 = 0.5
Bounds
 -1.0 <= input_0 <= 1.0
 -1.0 <= input_1 <= 1.0
 0.0 <= layer1_pos_0 <= 1.0
 0.0 <= layer1_neg_0 <= 1.0
 0.0 <= layer1_on_0 <= 1.0
 -1.0 <= margin_0 <= 1.75
 0.0 <= X_0 <= 2.0
 0.0 <= X_1 <= 1.0
General
 layer1_on_0
End
