import type { JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette, Notification } from '@jupyterlab/apputils';
import { INotebookTracker } from '@jupyterlab/notebook';

import { toProblem } from '../../ui/common/errors';
import { rayIcon } from '../../ui/common/icons';
import { fileName } from '../../ui/records/wording';
import { Commands, IRayLab } from '../tokens';

export const notebookJobsPlugin: JupyterFrontEndPlugin<void> = {
  id: 'raylab-ext:notebook-jobs',
  description: 'Runs the current notebook as a Ray job.',
  autoStart: true,
  requires: [IRayLab, INotebookTracker],
  optional: [ICommandPalette],
  activate: (
    { commands },
    { api }: IRayLab,
    notebooks: INotebookTracker,
    palette: ICommandPalette | null
  ) => {
    let isSubmitting = false;
    commands.addCommand(Commands.submitNotebook, {
      label: 'Run Notebook as a Ray Job',
      caption: 'Run this notebook as a Ray job, which goes on after this page closes',
      icon: args => (args.toolbar ? rayIcon : undefined),
      isEnabled: () => !!notebooks.currentWidget,
      execute: async () => {
        const panel = notebooks.currentWidget;
        if (!panel || isSubmitting) {
          return;
        }
        isSubmitting = true;
        const { context, sessionContext } = panel;
        const id = Notification.emit(`Submitting ${fileName(context.path)}…`, 'in-progress', {
          autoClose: false
        });
        try {
          await context.save();
          const kernel_name = sessionContext.session?.kernel?.name ?? null;
          const { notebook } = await api.submitNotebook({ path: context.localPath, kernel_name });
          const message = `It runs as a job. The outputs go to ${fileName(notebook!.copy_path)}.`;
          const show = { label: 'Show', callback: () => void commands.execute(Commands.showPanel) };
          Notification.update({ id, message, type: 'success', autoClose: 8000, actions: [show] });
        } catch (error) {
          const { message, hint } = toProblem(error);
          Notification.update({ id, message: `${message} ${hint}`, type: 'error' });
        } finally {
          isSubmitting = false;
        }
      }
    });
    palette?.addItem({ command: Commands.submitNotebook, category: 'Ray' });
  }
};
