"""The optimum of an LP or MPS file, as two solvers' own readers see it."""

import highspy
import pyscipopt


def scip_reads(path):
    """The optimum and each variable's value, or None if the model is infeasible."""
    model = pyscipopt.Model()
    model.hideOutput()
    model.readProblem(str(path))
    model.optimize()
    if model.getStatus() == "infeasible":
        return None
    assert model.getStatus() == "optimal"
    return model.getObjVal(), {variable.name: model.getVal(variable) for variable in model.getVars()}


def highs_reads(path):
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("mip_rel_gap", 0.0)
    assert highs.readModel(str(path)) == highspy.HighsStatus.kOk
    highs.run()
    assert highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return highs.getInfo().objective_function_value
