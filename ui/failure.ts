import type { Problem } from './wire';

/** A refused request. */
export class Failure extends Error {
  readonly problem: Problem;

  constructor(problem: Pick<Problem, 'code' | 'message'> & Partial<Problem>) {
    super(problem.message);
    this.problem = { hint: '', log: '', ...problem };
  }
}

export function problemOf(error: unknown): Problem {
  const failure =
    error instanceof Failure ? error : new Failure({ code: 'internal', message: String(error) });
  return failure.problem;
}
