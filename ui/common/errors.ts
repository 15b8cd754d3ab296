import type { Problem } from '../records/wire';

/** A request that the server refused or did not answer. */
export class RequestError extends Error {
  readonly problem: Problem;

  constructor(problem: Pick<Problem, 'code' | 'message'> & Partial<Problem>) {
    super(problem.message);
    this.problem = { hint: '', log: '', ...problem };
  }
}

export function toProblem(error: unknown): Problem {
  if (error instanceof RequestError) {
    return error.problem;
  }
  return { code: 'internal', message: String(error), hint: '', log: '' };
}
